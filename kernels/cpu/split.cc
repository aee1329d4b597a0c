#include "kernels/cpu/split.h"

#include <algorithm>
#include <cmath>

namespace tandem::kernels::cpu {
namespace {

// Multiplies a row's first `visible` values by their tokens' FP8 scales.
void ApplyScales(const HeadLayout& layout, const SplitPages& pages, bool of_values, int visible,
                 float* __restrict row) {
  for (int page = 0; visible > 0; ++page, visible -= kPageTokens, row += kPageTokens) {
    const float* scales = reinterpret_cast<const float*>(pages[page] + layout.elements()) +
                          (of_values ? kPageTokens : 0);
    for (int i = 0; i < std::min(visible, kPageTokens); ++i) row[i] *= scales[i];
  }
}

}  // namespace

size_t Partial::Floats(const AttentionShape& shape, int rows) {
  return static_cast<size_t>(rows) * RoundUp(shape.layout.value_dim, kPanelWidth) +
         RoundUp(2 * rows, kPanelWidth);
}

Partial Partial::In(float* memory, const AttentionShape& shape, int rows) {
  const int stride = RoundUp(shape.layout.value_dim, kPanelWidth);
  return {memory, reinterpret_cast<SoftmaxTotals*>(memory + static_cast<size_t>(rows) * stride),
          stride};
}

void MergeSplit(const Isa& isa, const Partial& later, int rows, const Partial& total) {
  const auto shrink = [](float by) { return std::exp2(std::max(by, kMinPower)); };
  for (int row = 0; row < rows; ++row) {
    SoftmaxTotals& totals = total.totals[row];
    const SoftmaxTotals added = later.totals[row];
    const bool rises = added.largest > totals.largest;
    const float old_factor = rises ? shrink(totals.largest - added.largest) : 1;
    const float new_factor = rises ? 1 : shrink(added.largest - totals.largest);
    isa.mix(old_factor, new_factor, later.Row(row), total.stride, total.Row(row));
    totals = {rises ? added.largest : totals.largest,
              totals.sum * old_factor + added.sum * new_factor};
  }
}

void SplitAttention::Run(const AttentionShape& shape, const PackedInput& queries,
                         const int* visible, const SplitPages& pages, const Partial& out) {
  const int rows = queries.rows();
  const int tokens = visible[rows - 1];
  auto* const scores = scores_.Get<float>(size_t{kMaxRows} * kSplitTokens);
  Score(shape, queries, tokens, pages, scores);

  const bool scaled = shape.format == WeightFormat::kFp8;
  const int padded = RoundUp(tokens, kPanelWidth);
  const PackedInput weights(isa_, shape.format, rows, padded, weights_);
  for (int r = 0; r < rows; ++r) {
    float* row = scores + r * kSplitTokens;
    if (scaled) ApplyScales(shape.layout, pages, /*of_values=*/false, visible[r], row);
    out.totals[r] = isa_.softmax(shape.scale, visible[r], row);
    for (int i = RoundUp(visible[r], kPageTokens); i < padded; ++i) row[i] = 0;
    if (scaled) ApplyScales(shape.layout, pages, /*of_values=*/true, visible[r], row);
    weights.Set(r, row);
  }
  SumValues(shape, weights, tokens, pages, out);
}

// A token that was never written spoils only its own score, which the softmax leaves out.
void SplitAttention::Score(const AttentionShape& shape, const PackedInput& queries, int tokens,
                           const SplitPages& pages, float* scores) const {
  const auto keys = [&](int token, int dim) {
    return pages[token / kPageTokens] +
           shape.layout.Key(token % kPageTokens, dim) * ValueBytes(shape.format);
  };
  for (int token = 0; token < tokens; token += kPanelWidth) {
    const bool last = token + kPanelWidth >= tokens;
    for (int dim = 0; dim < shape.layout.key_dim; dim += kBlockK) {
      isa_.gemm[static_cast<int>(shape.format)]({
          .a = queries.At(0, dim),
          .rows = queries.rows(),
          .b = keys(token, dim),
          .size_k = std::min(kBlockK, shape.layout.key_dim - dim),
          .add = dim > 0,
          .c = scores + token,
          .c_stride = kSplitTokens,
          .next = last ? pages[0] + shape.layout.Value(0, 0) * ValueBytes(shape.format)
                       : keys(token + kPanelWidth, dim),
      });
    }
  }
}

void SplitAttention::SumValues(const AttentionShape& shape, const PackedInput& weights, int tokens,
                               const SplitPages& pages, const Partial& out) const {
  const auto values = [&](int token, int dim) {
    return pages[token / kPageTokens] + shape.layout.Value(0, dim) * ValueBytes(shape.format);
  };
  for (int dim = 0; dim < shape.layout.value_dim; dim += kPanelWidth) {
    for (int token = 0; token < tokens; token += kPageTokens) {
      const bool last = token + kPageTokens >= tokens;
      isa_.gemm[static_cast<int>(shape.format)]({
          .a = weights.At(0, token),
          .rows = weights.rows(),
          .b = values(token, dim),
          .size_k = RoundUp(std::min(kPageTokens, tokens - token), 2),
          .add = token > 0,
          .c = out.values + dim,
          .c_stride = out.stride,
          .next = last ? values(0, dim + kPanelWidth) : values(token + kPageTokens, dim),
      });
    }
  }
}

}  // namespace tandem::kernels::cpu
