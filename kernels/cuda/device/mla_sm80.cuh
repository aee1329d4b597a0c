// The absorbed form of MLA on mma.sync. For each tile, the eight warps divide the 32×32 scores,
// then the softmax's rows, and then the 512 columns of the values.
#pragma once

#include "kernels/cuda/device/mla_tile.cuh"

namespace tandem::kernels::cuda {

template <bool kFp8>
class Sm80Mla {
 public:
  TANDEM_DEVICE static void Run(const AttentionArgs& p) {
    for (int i = p.part_begins[BlockX()]; i < p.part_begins[BlockX() + 1]; ++i) {
      RunItem(p, WorkItem(p.items[i]));
    }
  }

 private:
  static constexpr int kThreads = kSm80MlaFp8.threads;
  static constexpr int kScores = 0;
  static constexpr int kWeights = kScores + 32 * 32 * 4;
  static constexpr int kFactors = kWeights + 32 * 32 * 2;
  static constexpr int kTotals = kFactors + 32 * 4;
  static constexpr int kQueries = kTotals + 32 * 4;
  // FP8 rows land in the second and are widened into the first. BF16 rows take turns.
  static constexpr int kFirstTile = kQueries + kMlaTileBytes;
  static constexpr int kSecondTile = kFirstTile + kMlaTileBytes;
  static_assert(kSecondTile + kMlaTileBytes == Sm80MlaSharedBytes(false));

  // Two tiles of 16 rows, by eight of 8 columns.
  using Sums = float[2][8][4];

  // Eight threads share a row.
  struct Softmax {
    int end;
    float largest = kNoScore;
    float sum = 0;
  };

  TANDEM_DEVICE static void RunItem(const AttentionArgs& p, const WorkItem& item) {
    const auto* queries = static_cast<const uint16_t*>(p.queries.data);
    const int rows = item.tokens * p.group - BlockY() * kSm80MlaRows;
    if (rows <= 0) return;
    FetchRows(kQueries, queries + static_cast<ptrdiff_t>(FirstQuery(p, item)) * kMlaHeadDim, rows);
    Fetch(p, item, item.begin);
    Softmax softmax{VisibleEnd(p, item, Thread() / 8)};
    Sums sums = {};
    for (int first = item.begin; first < item.end; first += kMlaTileTokens) {
      WaitCopies<0>();
      SyncBlock();
      if constexpr (kFp8) {
        WidenTile<kThreads>(kSecondTile, kFirstTile, item.end - first, Thread());
        SyncBlock();
      }
      if (first + kMlaTileTokens < item.end) Fetch(p, item, first + kMlaTileTokens);
      if (Warp() / 4 * 16 < rows) Score(TileAt(first));
      SyncBlock();
      Weigh(p.scale, first, softmax);
      SyncBlock();
      SumValues(TileAt(first), rows, sums);
    }
    const float total = ReduceLanes<8>(softmax.sum, Sum());
    if (Thread() % 8 == 0) {
      StoreShared(kTotals + Thread() / 8 * 4, total);
      SetPartialLse(p, item, Thread() / 8, softmax.largest, total);
    }
    SyncBlock();
    TANDEM_UNROLL
    for (int m = 0; m < 2; ++m)
      WriteRows(p, item, m * 16, Warp() * 64, sums[m], OfRows(kTotals, m));
  }

  TANDEM_DEVICE static int TileAt(int position) {
    return kFp8 || position / kMlaTileTokens % 2 == 0 ? kFirstTile : kSecondTile;
  }

  TANDEM_DEVICE static TwoFloats OfRows(int floats, int m) {
    const int at = floats + (m * 16 + Lane() / 4) * 4;
    return {LoadShared<float>(at), LoadShared<float>(at + 8 * 4)};
  }

  TANDEM_DEVICE static void FetchRows(int to, const uint16_t* from, int rows) {
    for (int i = 8 * Thread(); i < kMlaTileTokens * kMlaHeadDim; i += 8 * kThreads) {
      const int row = i / kMlaHeadDim;
      CopyAsync(to + MlaTileOffset(row, i % kMlaHeadDim), from + (row < rows ? i : 0), row >= rows);
    }
  }

  TANDEM_DEVICE static void Fetch(const AttentionArgs& p, const WorkItem& item, int position) {
    const ptrdiff_t slot = SlotAt(p, item, position);
    if constexpr (kFp8) {
      for (int at = 16 * Thread(); at < kFp8MlaTileBytes; at += 16 * kThreads) {
        CopyAsync(kSecondTile + at, p.pages.data + slot * sizeof(Fp8MlaRow) + at);
      }
    } else {
      FetchRows(TileAt(position),
                reinterpret_cast<const uint16_t*>(p.pages.data) + slot * kMlaHeadDim,
                item.end - position);
    }
    CommitCopies();
  }

  TANDEM_DEVICE static void Score(int tile) {
    const int row = Warp() / 4 * 16;
    const int token = Warp() % 4 * 8;
    // Two chains of MMAs hide each other's latency.
    float scores[2][4] = {};
    for (int dim = 0; dim < kMlaHeadDim; dim += 32) {
      uint32_t keys[4];
      LoadMatrices(tile + MlaTileOffset(token + Lane() % 8, dim + Lane() / 8 * 8), keys);
      TANDEM_UNROLL
      for (int k = 0; k < 2; ++k) {
        uint32_t queries[4];
        LoadMatrices(kQueries + MlaTileOffset(row + Lane() % 16, dim + k * 16 + Lane() / 16 * 8),
                     queries);
        Mma(scores[k], queries, keys[2 * k], keys[2 * k + 1]);
      }
    }
    TANDEM_UNROLL
    for (int i = 0; i < 4; i += 2) {
      StoreShared(kScores + ((row + i * 4 + Lane() / 4) * 32 + token + Lane() % 4 * 2) * 4,
                  TwoFloats{scores[0][i] + scores[1][i], scores[0][i + 1] + scores[1][i + 1]});
    }
  }

  TANDEM_DEVICE static void Weigh(float scale, int first, Softmax& softmax) {
    const auto [bits] = LoadShared<FourWords>(kScores + Thread() * 16);
    float scores[4];
    float largest = softmax.largest;
    TANDEM_UNROLL
    for (int i = 0; i < 4; ++i) {
      const bool visible = first + Thread() % 8 * 4 + i < softmax.end;
      scores[i] = visible ? BitCast<float>(bits[i]) * scale : kMinusInfinity;
      largest = fmaxf(largest, scores[i]);
    }
    largest = ReduceLanes<8>(largest, Max());
    const float factor = Exp2(softmax.largest - largest);
    softmax.largest = largest;
    softmax.sum *= factor;
    TANDEM_UNROLL
    for (float& score : scores) {
      score = Exp2(score - largest);
      softmax.sum += score;
    }
    StoreShared(kWeights + Thread() * 8,
                TwoWords{{PackBf16(scores[0], scores[1]), PackBf16(scores[2], scores[3])}});
    if (Thread() % 8 == 0) StoreShared(kFactors + Thread() / 8 * 4, factor);
  }

  TANDEM_DEVICE static void SumValues(int tile, int rows, Sums& sums) {
    TANDEM_UNROLL
    for (int m = 0; m < 2; ++m) {
      if (m * 16 >= rows) break;
      ScaleRows(sums[m], OfRows(kFactors, m));
      uint32_t weights[2][4];
      TANDEM_UNROLL
      for (int k = 0; k < 2; ++k) {
        LoadMatrices(kWeights + (m * 16 + Lane() % 16) * 64 + k * 32 + Lane() / 16 * 16,
                     weights[k]);
      }
      TANDEM_UNROLL
      for (int n = 0; n < 8; ++n) {
        uint32_t values[4];
        LoadMatricesTransposed(tile + MlaTileOffset(Lane(), Warp() * 64 + n * 8), values);
        Mma(sums[m][n], weights[0], values[0], values[1]);
        Mma(sums[m][n], weights[1], values[2], values[3]);
      }
    }
  }
};

TANDEM_KERNEL(Sm80MlaBf16) { Sm80Mla<false>::Run(p); }
TANDEM_KERNEL(Sm80MlaFp8) { Sm80Mla<true>::Run(p); }

}  // namespace tandem::kernels::cuda
