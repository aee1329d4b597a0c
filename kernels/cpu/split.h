// Attention over one split of a context. Splits are fixed by position and merged in order, so a
// row's result does not depend on which thread ran which split.
#pragma once

#include <array>

#include "kernels/cpu/packed_input.h"

namespace tandem::kernels::cpu {

inline constexpr int kSplitPages = 4;
inline constexpr int kSplitTokens = kSplitPages * kPageTokens;

// One head's part of each page of a split, as HeadLayout describes it.
using SplitPages = std::array<const std::byte*, kSplitPages>;

struct AttentionShape {
  HeadLayout layout;
  // The format of the pages' values.
  WeightFormat format = WeightFormat::kBf16;
  // How many query heads share the keys. Query rows are ordered by token and then by head.
  int group = 1;
  float scale = 1;
};

// Weighted sums of values that are not yet divided by the sum of their weights.
struct Partial {
  // Rows are `stride` values apart.
  float* values = nullptr;
  SoftmaxTotals* totals = nullptr;
  int stride = 0;

  static size_t Floats(const AttentionShape& shape, int rows);
  // In Floats(shape, rows) values of `memory`.
  static Partial In(float* memory, const AttentionShape& shape, int rows);

  float* Row(int row) const { return values + static_cast<ptrdiff_t>(row) * stride; }
  Partial From(int row) const { return {Row(row), totals + row, stride}; }
};

// Adds the first `rows` rows of a later split to `total`.
void MergeSplit(const Isa& isa, const Partial& later, int rows, const Partial& total);

// Computes attention over one split, with one thread's scratch memory.
class SplitAttention {
 public:
  static constexpr int kMaxRows = 48;

  explicit SplitAttention(const Isa& isa) : isa_(isa) {}

  // Row r sees the split's first visible[r] tokens. The counts are positive and do not descend.
  void Run(const AttentionShape& shape, const PackedInput& queries, const int* visible,
           const SplitPages& pages, const Partial& out);

 private:
  void Score(const AttentionShape& shape, const PackedInput& queries, int tokens,
             const SplitPages& pages, float* scores) const;
  void SumValues(const AttentionShape& shape, const PackedInput& weights, int tokens,
                 const SplitPages& pages, const Partial& out) const;

  const Isa& isa_;
  Scratch scores_;
  Scratch weights_;
};

}  // namespace tandem::kernels::cpu
