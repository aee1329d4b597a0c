// Paged GQA attention, for prefill and decode alike. A word of a panel is exactly what a lane gives
// to Mma as `b`. The values are loaded while the keys are used, and the next keys while the values
// are.
#pragma once

#include "kernels/cuda/device/split_kv.cuh"

namespace tandem::kernels::cuda {

template <bool kFp8, int kWidestValue>
class GqaAttention {
 public:
  TANDEM_DEVICE explicit GqaAttention(const AttentionArgs& p)
      : p_(p),
        key_dim_(p.pages.layout.key_dim),
        values_(kPageTokens * key_dim_ * kBytes),
        scales_(static_cast<int>(p.pages.layout.elements()) * kBytes) {}

  TANDEM_DEVICE void Run() const {
    for (int i = p_.part_begins[BlockX()]; i < p_.part_begins[BlockX() + 1]; ++i) {
      RunItem(WorkItem(p_.items[i]));
    }
  }

 private:
  static constexpr int kBytes = kFp8 ? 1 : 2;
  static constexpr int kTokenTiles = kPageTokens / 8;
  using Scores = float[kTokenTiles][4];
  using Sums = float[kWidestValue / 8][4];

  TANDEM_DEVICE void RunItem(const WorkItem& item) const {
    FetchKeys(item, item.begin);
    StoreQueries(item);
    const int first_row = Warp() * 16;
    const bool has_rows = QueryRow(p_, first_row).token < item.tokens;
    OnlineSoftmax softmax(p_, item, first_row);
    Sums sums = {};
    for (int first = item.begin; first < item.end; first += kPageTokens) {
      WaitCopies<0>();
      SyncBlock();
      Fetch(item, first, values_, scales_);
      CommitCopies();
      Scores scores = {};
      if (has_rows) {
        Score(scores);
        if (kFp8) ApplyScales(scales_, item.end - first, scores);
        ScaleRows(sums, softmax.Weigh(scores, first, p_.scale));
        if (kFp8) ApplyScales(scales_ + 4 * kPageTokens, item.end - first, scores);
      }
      WaitCopies<0>();
      SyncBlock();
      if (first + kPageTokens < item.end) FetchKeys(item, first + kPageTokens);
      if (has_rows) SumValues(scores, item.end - first, sums);
    }
    if (has_rows) WriteRows(p_, item, first_row, 0, sums, softmax.Finish(p_, item, first_row));
  }

  // Spreads four neighbouring rows of a panel over the banks.
  TANDEM_DEVICE static int Place(int at) {
    return kFp8 ? at ^ (at >> 7 & 1) << 4 : at ^ (at >> 7 & 3) << 5;
  }

  TANDEM_DEVICE void Fetch(const WorkItem& item, int position, int begin, int end) const {
    const std::byte* page = p_.pages.Head(PageAt(p_, item, position), BlockY() / p_.tiles);
    for (int at = begin + 16 * Thread(); at < end; at += 16 * Threads()) {
      CopyAsync(Place(at), page + at);
    }
  }

  TANDEM_DEVICE void FetchKeys(const WorkItem& item, int position) const {
    Fetch(item, position, 0, values_);
    if (kFp8) Fetch(item, position, scales_, p_.pages.head_bytes);
    CommitCopies();
  }

  TANDEM_DEVICE int QueryAt(int row, int dim) const {
    return p_.pages.head_bytes + row * GqaQueryBytes(key_dim_) + 2 * dim;
  }

  TANDEM_DEVICE void StoreQueries(const WorkItem& item) const {
    for (int row = Warp() * 16; row < Warp() * 16 + 16; ++row) {
      const QueryRow query(p_, row);
      const int width = query.token < item.tokens ? p_.query_dim : 0;
      const ptrdiff_t first = p_.queries.Index(item.first_row + query.token, query.head, 0);
      for (int dim = Lane(); dim < key_dim_; dim += 32) {
        StoreShared(QueryAt(row, dim), ToBf16(dim < width ? Read(p_.queries, first + dim) : 0));
      }
    }
  }

  // Returns the lane's pair of values in the tile of [8, 16] at [n_index, k_index] of a panel.
  TANDEM_DEVICE static uint32_t Pair(int panel, int n_index, int k_index) {
    const int at = Place(panel + ((k_index / 2 + Lane() % 4) * kPanelWidth + n_index + Lane() / 4) *
                                     2 * kBytes);
    return kFp8 ? Fp8PairToBf16(LoadShared<uint16_t>(at)) : LoadShared<uint32_t>(at);
  }

  TANDEM_DEVICE void Score(Scores& scores) const {
    for (int dim = 0; dim < key_dim_; dim += 16) {
      uint32_t queries[4];
      LoadMatrices(QueryAt(Warp() * 16 + Lane() % 16, dim + Lane() / 16 * 8), queries);
      TANDEM_UNROLL
      for (int tile = 0; tile < kTokenTiles; ++tile) {
        const int panel = tile / 4 * values_ / 2;
        Mma(scores[tile], queries, Pair(panel, tile % 4 * 8, dim),
            Pair(panel, tile % 4 * 8, dim + 8));
      }
    }
  }

  // Tokens from `written` on may hold anything.
  TANDEM_DEVICE static void ApplyScales(int scales, int written, Scores& scores) {
    TANDEM_UNROLL
    for (int i = 0; i < 4 * kTokenTiles; ++i) {
      const int token = i / 4 * 8 + Lane() % 4 * 2 + i % 2;
      scores[i / 4][i % 4] *= token < written ? LoadShared<float>(Place(scales + 4 * token)) : 0;
    }
  }

  TANDEM_DEVICE void SumValues(const Scores& weights, int written, Sums& sums) const {
    const auto keep = [&](int token) {
      const int left = written - token - Lane() % 4 * 2;
      return left > 1 ? ~0U : (left == 1 ? 0xFFFFU : 0);
    };
    TANDEM_UNROLL
    for (int token = 0; token < kPageTokens; token += 16) {
      if (token >= written) break;
      const FourWords a = PackWeights(weights[token / 8], weights[token / 8 + 1]);
      TANDEM_UNROLL
      for (int tile = 0; tile < kWidestValue / 8; ++tile) {
        if (tile * 8 >= p_.pages.layout.value_dim) break;
        const int panel = values_ + tile / 4 * kPanelWidth * kPageTokens * kBytes;
        Mma(sums[tile], a.word, Pair(panel, tile % 4 * 8, token) & keep(token),
            Pair(panel, tile % 4 * 8, token + 8) & keep(token + 8));
      }
    }
  }

  const AttentionArgs& p_;
  const int key_dim_;
  // Where these begin, in a page and in shared memory.
  const int values_;
  const int scales_;
};

TANDEM_KERNEL(GqaBf16Dim64) { GqaAttention<false, 64>(p).Run(); }
TANDEM_KERNEL(GqaBf16Dim128) { GqaAttention<false, 128>(p).Run(); }
TANDEM_KERNEL(GqaBf16Dim256) { GqaAttention<false, 256>(p).Run(); }
TANDEM_KERNEL(GqaFp8Dim64) { GqaAttention<true, 64>(p).Run(); }
TANDEM_KERNEL(GqaFp8Dim128) { GqaAttention<true, 128>(p).Run(); }
TANDEM_KERNEL(GqaFp8Dim256) { GqaAttention<true, 256>(p).Run(); }

}  // namespace tandem::kernels::cuda
