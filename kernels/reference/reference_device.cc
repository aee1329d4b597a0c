#include "kernels/reference/reference_device.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/host/host_device.h"
#include "kernels/numbers.h"
#include "kernels/reference/maths.h"

namespace tandem::kernels {
namespace {

using reference::Vector;

Vector RowOf(TensorView rows, int row) { return {rows[row], rows[row] + rows.cols}; }

class ReferenceDevice final : public HostDevice {
 public:
  explicit ReferenceDevice(int threads)
      : HostDevice("reference", threads, /*has_packed_formats=*/false) {}

  WeightFormat PackedFormat(WeightFormat stored, Quantization /*quantization*/) const override {
    return stored;
  }

  absl::StatusOr<Matrix> Pack(const HostMatrix& matrix, Quantization /*quantization*/,
                              SharedArena* /*shared*/) override {
    ASSIGN_OR_RETURN(const auto copy,
                     CopyToDevice(*this, std::span(matrix.data, matrix.value_bytes())));
    return MatrixAt(matrix, matrix.format, copy.data());
  }

  absl::Status Repack(const HostMatrix& matrix, const Matrix& target) override {
    std::copy_n(matrix.data, matrix.value_bytes(), BeginRepack(matrix, target));
    return absl::OkStatus();
  }

  size_t DataBytes(const Matrix& matrix) const override {
    return reference::AsHost(matrix).value_bytes();
  }

  void Embed(const Matrix& table, const int32_t* token_ids, TensorView out) override {
    for (int row = 0; row < out.rows; ++row) {
      for (int i = 0; i < out.cols; ++i) {
        out[row][i] = reference::AsHost(table).At(token_ids[row], i);
      }
    }
  }

  void RmsNorm(TensorView in, const float* weight, float epsilon, TensorView out) override {
    for (int row = 0; row < in.rows; ++row) {
      const Vector x = RowOf(in, row);
      const double mean = std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / in.cols;
      for (int i = 0; i < in.cols; ++i) {
        out[row][i] = static_cast<float>(weight[i] * x[i] / std::sqrt(mean + epsilon));
      }
    }
  }

  void Linear(TensorView in, std::span<const Projection> projections) override {
    Each(in.rows, [&](int row) {
      for (const Projection& p : projections) {
        const Vector y = reference::MatVec(p.weights, RowOf(in, row));
        for (int i = 0; i < p.weights.rows; ++i) {
          const double rest = (p.bias != nullptr ? p.bias[i] : 0) + (p.add ? p.out[row][i] : 0);
          p.out[row][i] = static_cast<float>(y[i] + rest);
        }
      }
    });
  }

  void AddMlp(TensorView in, const Mlp& mlp, TensorView out) override {
    Each(in.rows, [&](int row) {
      const Vector y = reference::ApplyMlp(mlp, RowOf(in, row));
      for (int i = 0; i < out.cols; ++i) out[row][i] += static_cast<float>(y[i]);
    });
  }

  void RunExperts(std::span<const Mlp> experts, const ExpertBatch& sorted) override {
    Each(static_cast<int>(experts.size()), [&](int expert) {
      for (int row = sorted.offsets[expert]; row < sorted.offsets[expert + 1]; ++row) {
        Vector x(sorted.tokens.cols);
        std::transform(sorted.tokens[row], sorted.tokens[row] + x.size(), x.begin(), Bf16ToFloat);
        const Vector y = reference::ApplyMlp(experts[expert], x);
        std::transform(y.begin(), y.end(), sorted.tokens[row], FloatToBf16);
      }
    });
  }

  void PagedAttention(const AttentionMetadata& batch, TensorView queries, const KvLayer& kv,
                      float scale, TensorView out) override {
    const int heads = queries.cols / kv.format.head_dim;
    AttendEachHead(batch, queries, heads, scale, out, [&](int page, int token, int head) {
      const int group = head / (heads / kv.format.heads);
      return std::pair(reference::ReadKey(kv, page, token, group),
                       reference::ReadValue(kv, page, token, group));
    });
  }

  // The two forms of MLA compute the same function, so the expanded one serves for every row.
  void MlaAttention(const AttentionMetadata& batch, TensorView queries,
                    std::span<const MlaHeadWeights> heads, const KvLayer& kv, float scale,
                    TensorView out) override {
    const auto count = static_cast<int>(heads.size());
    AttendEachHead(batch, queries, count, scale, out, [&](int page, int token, int head) {
      const Vector row = reference::ReadMlaRow(kv, page, token);
      Vector key = reference::MatVec(heads[head].w_uk, row);
      key.insert(key.end(), row.begin() + kKvLoraRank, row.end());
      return std::pair(key, reference::MatVec(heads[head].w_uv, row));
    });
  }

 private:
  template <typename Function>
  void Each(int count, Function body) {
    pool().For(count, 1, [&](int index, int /*end*/, int /*thread*/) { body(index); });
  }

  // `read` gives the key and the value that a head sees of a stored token.
  template <typename Read>
  void AttendEachHead(const AttentionMetadata& batch, TensorView queries, int heads, float scale,
                      TensorView out, Read read) {
    const int key_dim = queries.cols / heads;
    const int value_dim = out.cols / heads;
    for (const SequenceInfo& s : batch.sequences) {
      Each(heads, [&](int head) {
        std::vector<Vector> keys(s.context_len + s.query_len);
        std::vector<Vector> values(keys.size());
        for (int at = 0; at < s.context_len + s.query_len; ++at) {
          const int page = batch.block_table[s.block_table_start + at / kPageTokens];
          std::tie(keys[at], values[at]) = read(page, at % kPageTokens, head);
        }
        for (int i = 0; i < s.query_len; ++i) {
          const Vector query = RowOf(queries.Columns(head * key_dim, key_dim), s.query_start + i);
          const Vector y = reference::Attention(query, keys, values, s.context_len + i + 1, scale);
          std::copy(y.begin(), y.end(),
                    out.Columns(head * value_dim, value_dim)[s.query_start + i]);
        }
      });
    }
  }
};

}  // namespace

std::unique_ptr<Device> MakeReferenceDevice(int threads) {
  return std::make_unique<ReferenceDevice>(threads);
}

}  // namespace tandem::kernels
