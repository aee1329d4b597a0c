#include "kernels/reference/maths.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/numbers.h"

namespace tandem::kernels::reference {
namespace {

Vector ReadHead(const KvLayer& kv, int page, int token, int head, bool is_value) {
  const HeadLayout layout = kv.format.layout();
  const std::byte* stored = kv.Head(page, head);
  Vector out(kv.format.head_dim);
  for (int dim = 0; dim < kv.format.head_dim; ++dim) {
    const size_t index = is_value ? layout.Value(token, dim) : layout.Key(token, dim);
    if (kv.format.dtype == KvDtype::kBf16) {
      out[dim] = Bf16ToFloat(reinterpret_cast<const uint16_t*>(stored)[index]);
    } else {
      const auto* scales = reinterpret_cast<const float*>(stored + layout.elements());
      out[dim] = Fp8ToFloat(static_cast<uint8_t>(stored[index])) *
                 scales[(is_value ? kPageTokens : 0) + token];
    }
  }
  return out;
}

}  // namespace

Vector MatVec(const Matrix& matrix, const Vector& x) {
  const HostMatrix host = AsHost(matrix);
  Vector out(matrix.rows);
  std::vector<float> weights(matrix.cols);
  const int block = host.info().has_scales() ? host.info().block_cols : matrix.cols;
  for (int row = 0; row < matrix.rows; ++row) {
    for (int col = 0; col < matrix.cols; col += block) {
      host.Read(row, col, std::min(block, matrix.cols - col), &weights[col]);
    }
    for (int col = 0; col < matrix.cols; ++col) out[row] += weights[col] * x[col];
  }
  return out;
}

Vector ApplyMlp(const Mlp& mlp, const Vector& x) {
  const Vector gate = MatVec(mlp.gate, x);
  Vector hidden = MatVec(mlp.up, x);
  for (size_t i = 0; i < hidden.size(); ++i) hidden[i] *= gate[i] / (1 + std::exp(-gate[i]));
  return MatVec(mlp.down, hidden);
}

Vector Attention(const Vector& query, const std::vector<Vector>& keys,
                 const std::vector<Vector>& values, int count, double scale) {
  Vector weights(count);
  for (int j = 0; j < count; ++j) {
    weights[j] = scale * std::inner_product(query.begin(), query.end(), keys[j].begin(), 0.0);
  }
  const double largest = *std::max_element(weights.begin(), weights.end());
  double sum = 0;
  for (double& weight : weights) sum += weight = std::exp(weight - largest);
  Vector out(values[0].size());
  for (int j = 0; j < count; ++j) {
    for (size_t i = 0; i < out.size(); ++i) out[i] += weights[j] / sum * values[j][i];
  }
  return out;
}

Vector ReadKey(const KvLayer& kv, int page, int token, int head) {
  return ReadHead(kv, page, token, head, /*is_value=*/false);
}

Vector ReadValue(const KvLayer& kv, int page, int token, int head) {
  return ReadHead(kv, page, token, head, /*is_value=*/true);
}

Vector ReadMlaRow(const KvLayer& kv, int page, int token) {
  Vector out(kMlaHeadDim);
  if (kv.format.dtype == KvDtype::kBf16) {
    const auto* row =
        reinterpret_cast<const uint16_t*>(kv.Head(page, 0)) + ptrdiff_t{token} * kMlaHeadDim;
    std::transform(row, row + kMlaHeadDim, out.begin(), Bf16ToFloat);
    return out;
  }
  const Fp8MlaRow& row = reinterpret_cast<const Fp8MlaRow*>(kv.Head(page, 0))[token];
  for (int i = 0; i < kKvLoraRank; ++i) {
    out[i] = Fp8ToFloat(row.latent[i]) * row.scales[i / kFp8BlockSize];
  }
  std::transform(row.rope, row.rope + kQkRopeDim, out.begin() + kKvLoraRank, Bf16ToFloat);
  return out;
}

}  // namespace tandem::kernels::reference
