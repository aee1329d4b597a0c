// What the attention kernels share: their query rows, the online softmax, and the merging of
// splits.
#pragma once

#include "kernels/cuda/args/attention.h"
#include "kernels/cuda/device/common.cuh"

namespace tandem::kernels::cuda {

// A running maximum starts here. It is finite, so that a row that sees nothing gets no NaN.
inline constexpr float kNoScore = -1e30F;

// Row `row` of this block's tile. It is valid if its token is one of the work item's.
struct QueryRow {
  TANDEM_DEVICE QueryRow(const AttentionArgs& p, int row) {
    const int index = BlockY() % p.tiles * p.tile_rows + row;
    token = index / p.group;
    head = BlockY() / p.tiles * p.group + index % p.group;
  }

  int token;
  int head;
};

// One past the last position of the work item that the row attends to.
TANDEM_DEVICE int VisibleEnd(const AttentionArgs& p, const WorkItem& item, int row) {
  return Min(item.end, item.start + QueryRow(p, row).token + 1);
}

TANDEM_DEVICE int PageAt(const AttentionArgs& p, const WorkItem& item, int position) {
  const int index = item.block_table_start + position / kPageTokens;
  return p.block_table != nullptr ? p.block_table[index] : index;
}

TANDEM_DEVICE ptrdiff_t PartialRow(const AttentionArgs& p, int partial, int row) {
  return (static_cast<ptrdiff_t>(partial) * BlocksY() + BlockY()) * p.tile_rows + row;
}

// Where one row's result goes: to the output, or to a partial.
class RowOutput {
 public:
  TANDEM_DEVICE RowOutput(const AttentionArgs& p, const WorkItem& item, int row, float sum)
      : factor_(sum > 0 ? 1 / sum : 0) {
    const QueryRow query(p, row);
    width_ = query.token < item.tokens ? p.pages.layout.value_dim : 0;
    const bool whole = item.partial < 0;
    values_ = whole ? p.out : Values{p.partial_values};
    first_ = whole ? p.out.Index(item.first_row + query.token, query.head, 0)
                   : PartialRow(p, item.partial, row) * p.pages.layout.value_dim;
  }

  TANDEM_DEVICE void Set(int column, float value) const {
    if (column < width_) Write(values_, first_ + column, value * factor_);
  }

 private:
  Values values_;
  ptrdiff_t first_;
  int width_;
  float factor_;
};

TANDEM_DEVICE void SetPartialLse(const AttentionArgs& p, const WorkItem& item, int row,
                                 float largest, float sum) {
  if (item.partial >= 0) p.partial_lse[PartialRow(p, item.partial, row)] = largest + log2f(sum);
}

// Writes the sums of a warp's 16 rows, which begin at `first_row` and `first_column`. `totals` are
// those of the lane's two rows.
template <int kTiles>
TANDEM_DEVICE void WriteRows(const AttentionArgs& p, const WorkItem& item, int first_row,
                             int first_column, const float (&sums)[kTiles][4], TwoFloats totals) {
  TANDEM_UNROLL
  for (int half = 0; half < 2; ++half) {
    const RowOutput out(p, item, first_row + half * 8 + Lane() / 4,
                        half == 0 ? totals.first : totals.second);
    TANDEM_UNROLL
    for (int i = 0; i < 2 * kTiles; ++i) {
      out.Set(first_column + i / 2 * 8 + Lane() % 4 * 2 + i % 2, sums[i / 2][half * 2 + i % 2]);
    }
  }
}

template <int kTiles>
TANDEM_DEVICE void ScaleRows(float (&sums)[kTiles][4], TwoFloats factors) {
  TANDEM_UNROLL
  for (int i = 0; i < 4 * kTiles; ++i) {
    sums[i / 4][i % 4] *= i % 4 < 2 ? factors.first : factors.second;
  }
}

// The softmax of a warp's 16 rows, which are held as Mma leaves them.
class OnlineSoftmax {
 public:
  TANDEM_DEVICE OnlineSoftmax(const AttentionArgs& p, const WorkItem& item, int first_row)
      : ends_{VisibleEnd(p, item, first_row + Lane() / 4),
              VisibleEnd(p, item, first_row + Lane() / 4 + 8)} {}

  // Turns the scores of the positions from `first` on into weights, and returns the factors for
  // what the two rows have summed so far.
  template <int kTiles>
  TANDEM_DEVICE TwoFloats Weigh(float (&scores)[kTiles][4], int first, float scale) {
    float factors[2];
    TANDEM_UNROLL
    for (int half = 0; half < 2; ++half) {
      float largest = largest_[half];
      TANDEM_UNROLL
      for (int i = 0; i < 2 * kTiles; ++i) {
        float& score = scores[i / 2][half * 2 + i % 2];
        const int position = first + i / 2 * 8 + Lane() % 4 * 2 + i % 2;
        score = position < ends_[half] ? score * scale : kMinusInfinity;
        largest = fmaxf(largest, score);
      }
      largest = ReduceLanes<4>(largest, Max());
      factors[half] = Exp2(largest_[half] - largest);
      largest_[half] = largest;
      sums_[half] *= factors[half];
      TANDEM_UNROLL
      for (int i = 0; i < 2 * kTiles; ++i) {
        float& score = scores[i / 2][half * 2 + i % 2];
        score = Exp2(score - largest);
        sums_[half] += score;
      }
    }
    return {factors[0], factors[1]};
  }

  // Returns the two rows' sums of weights.
  TANDEM_DEVICE TwoFloats Finish(const AttentionArgs& p, const WorkItem& item, int first_row) {
    TANDEM_UNROLL
    for (int half = 0; half < 2; ++half) {
      sums_[half] = ReduceLanes<4>(sums_[half], Sum());
      if (Lane() % 4 != 0) continue;
      SetPartialLse(p, item, first_row + half * 8 + Lane() / 4, largest_[half], sums_[half]);
    }
    return {sums_[0], sums_[1]};
  }

 private:
  int ends_[2];
  float largest_[2] = {kNoScore, kNoScore};
  // The lane's own share.
  float sums_[2] = {};
};

// The weights of 16 positions, as the A operand of an MMA.
TANDEM_DEVICE FourWords PackWeights(const float (&first)[4], const float (&second)[4]) {
  return {{PackBf16(first[0], first[1]), PackBf16(first[2], first[3]),
           PackBf16(second[0], second[1]), PackBf16(second[2], second[3])}};
}

TANDEM_KERNEL(MergePartials) {
  const Merge merge = p.merges[BlockX()];
  const int row = BlockZ() * kMergeRows + Warp();
  const QueryRow query(p, row);
  if (query.token >= merge.tokens) return;
  const auto at = [&](int i) { return PartialRow(p, merge.first_partial + i, row); };
  float largest = kNoScore;
  for (int i = 0; i < merge.partials; ++i) largest = fmaxf(largest, p.partial_lse[at(i)]);
  const int width = p.pages.layout.value_dim;
  for (int first = Lane(); first < width; first += 4 * 32) {
    float total = 0;
    float sums[4] = {};
    for (int i = 0; i < merge.partials; ++i) {
      const float weight = Exp2(p.partial_lse[at(i)] - largest);
      total += weight;
      TANDEM_UNROLL
      for (int j = 0; j < 4; ++j) {
        sums[j] += weight * p.partial_values[at(i) * width + Min(first + 32 * j, width - 1)];
      }
    }
    TANDEM_UNROLL
    for (int j = 0; j < 4; ++j) {
      if (first + 32 * j >= width) break;
      Write(p.out, p.out.Index(merge.first_row + query.token, query.head, first + 32 * j),
            sums[j] / total);
    }
  }
}

}  // namespace tandem::kernels::cuda
