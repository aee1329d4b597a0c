// The absorbed form of MLA on Hopper. Accumulators of [64, 512] fill half of an SM's registers, so
// three warpgroups divide the work:
//
//   the loader    runs TMA some tiles ahead, and widens FP8 rows;
//   the scorer    makes the scores and weights, and sums the left half of the values;
//   the follower  takes those weights, and sums the right half during the next scores.
//
// Tiles are half a page because whole ones would leave no shared memory for FP8 rows to land in.
#pragma once

#include "kernels/cuda/device/mla_tile.cuh"

namespace tandem::kernels::cuda {

// Walks the tiles of this block's work items.
class TileCursor {
 public:
  TANDEM_DEVICE explicit TileCursor(const AttentionArgs& p)
      : item_(p.items + p.part_begins[BlockX()]), end_(p.items + p.part_begins[BlockX() + 1]) {}

  TANDEM_DEVICE bool done() const { return item_ == end_; }
  // How many tiles came before.
  TANDEM_DEVICE int index() const { return index_; }
  TANDEM_DEVICE int slot(const AttentionArgs& p) const { return SlotAt(p, *item_, position()); }
  TANDEM_DEVICE int written() const { return item_->end - position(); }

  TANDEM_DEVICE void Next() {
    ++index_;
    offset_ += kMlaTileTokens;
    if (written() > 0) return;
    ++item_;
    offset_ = 0;
  }

 private:
  TANDEM_DEVICE int position() const { return item_->begin + offset_; }

  const WorkItem* item_;
  const WorkItem* end_;
  int offset_ = 0;
  int index_ = 0;
};

template <bool kFp8>
class Sm90Mla {
 public:
  TANDEM_DEVICE static void Run(const Sm90MlaArgs& p) {
    if (Thread() == 0) {
      for (int i = 0; i < kTiles; ++i) {
        InitBarrier(kLanded + 8 * i, 1);
        InitBarrier(kFull + 8 * i, 128);
        InitBarrier(kEmpty + 8 * i, 256);
      }
      InitBarrier(kQueriesLanded, 1);
      InitBarrier(kHanded, 128);
      InitBarrier(kTaken, 128);
      FenceAsyncProxy();
    }
    SyncBlock();
    if (Thread() >= 256) {
      KeepRegisters<88>();
      kFp8 ? LoadFp8(p) : LoadBf16(p);
    } else if (Thread() >= 128) {
      TakeRegisters<208>();
      Follow(p.attention);
    } else {
      TakeRegisters<208>();
      Score(p);
    }
  }

 private:
  static constexpr int kTiles = kFp8 ? 3 : 4;
  static constexpr int kFp8Tiles = 2;

  static constexpr int kQueryBlockBytes = kSm90MlaRows * 128;
  static constexpr int kFirstTile = kMlaBlocks * kQueryBlockBytes;
  static constexpr int kFirstFp8Tile = kFirstTile + 3 * kMlaTileBytes;
  // Each thread of the scorer leaves its weights and two floats for its twin in the follower.
  static constexpr int kHandedWeights = kFirstFp8Tile + kFp8Tiles * kFp8MlaTileBytes;
  static constexpr int kHandedFloats = kHandedWeights + 2 * 128 * 16;
  // Barriers. The first three are one for each tile.
  static constexpr int kLanded = kHandedFloats + 128 * 8;
  static constexpr int kFull = kLanded + 32;
  static constexpr int kEmpty = kFull + 32;
  static constexpr int kQueriesLanded = kEmpty + 32;
  static constexpr int kHanded = kQueriesLanded + 8;
  static constexpr int kTaken = kHanded + 8;
  static_assert(kTaken + 8 <= kSm90MlaSharedBytes);

  using Sums = float[32][4];

  // With weights, the floats are the rows' rescaling factors. At the end of an item, they are the
  // sums of the rows' weights.
  struct Handed {
    FourWords weights[2];
    TwoFloats floats;
  };

  TANDEM_DEVICE static int Member() { return Thread() % 128; }
  TANDEM_DEVICE static int Tile(int index) { return kFirstTile + index % kTiles * kMlaTileBytes; }
  TANDEM_DEVICE static int Fp8Tile(int index) {
    return kFirstFp8Tile + index % kFp8Tiles * kFp8MlaTileBytes;
  }
  TANDEM_DEVICE static int Of(int barriers, int index) { return barriers + index % kTiles * 8; }

  TANDEM_DEVICE static void LoadFp8(const Sm90MlaArgs& p) {
    TileCursor ahead(p.attention);
    const auto fetch = [&] {
      if (Member() != 0 || ahead.done()) return;
      const int landed = Of(kLanded, ahead.index());
      ArriveExpecting(landed, kFp8MlaTileBytes);
      CopyBulk(Fp8Tile(ahead.index()),
               p.attention.pages.data + ahead.slot(p.attention) * sizeof(Fp8MlaRow),
               kFp8MlaTileBytes, landed);
      ahead.Next();
    };
    for (int i = 0; i < kFp8Tiles; ++i) fetch();
    for (TileCursor tile(p.attention); !tile.done(); tile.Next()) {
      const int index = tile.index();
      WaitPhase(Of(kLanded, index), index / kTiles);
      WaitPhase(Of(kEmpty, index), index / kTiles - 1);
      WidenTile<128>(Fp8Tile(index), Tile(index), tile.written(), Member());
      FenceAsyncProxy();
      Arrive(Of(kFull, index));
      SyncWarpgroup();
      fetch();
    }
  }

  TANDEM_DEVICE static void LoadBf16(const Sm90MlaArgs& p) {
    TileCursor ahead(p.attention);
    const auto fetch = [&] {
      if (Member() != 0 || ahead.done()) return;
      const int index = ahead.index();
      const int slot = ahead.slot(p.attention);
      WaitPhase(Of(kEmpty, index), index / kTiles - 1);
      ArriveExpecting(Of(kLanded, index), kMlaTileBytes);
      for (int block = 0; block < kMlaBlocks; ++block) {
        CopyBox(Tile(index) + block * kMlaBlockBytes, p.latents, block * 64, slot,
                Of(kLanded, index));
      }
      ahead.Next();
    };
    for (int i = 0; i < kTiles - 1; ++i) fetch();
    for (TileCursor tile(p.attention); !tile.done(); tile.Next()) {
      const int index = tile.index();
      WaitPhase(Of(kLanded, index), index / kTiles);
      // A weight of 0 does not cancel a NaN.
      for (int row = tile.written() + Member() / 64; row < kMlaTileTokens; row += 2) {
        StoreShared(Tile(index) + MlaTileOffset(row, Member() % 64 * 8), FourWords{});
      }
      FenceAsyncProxy();
      Arrive(Of(kFull, index));
      fetch();
    }
  }

  TANDEM_DEVICE static void Hand(const Handed& handed, int& count) {
    WaitPhase(kTaken, count++ - 1);
    StoreShared(kHandedWeights + Member() * 16, handed.weights[0]);
    StoreShared(kHandedWeights + (128 + Member()) * 16, handed.weights[1]);
    StoreShared(kHandedFloats + Member() * 8, handed.floats);
    Arrive(kHanded);
  }

  TANDEM_DEVICE static Handed Take(int& count) {
    WaitPhase(kHanded, count++);
    const Handed handed{{LoadShared<FourWords>(kHandedWeights + Member() * 16),
                         LoadShared<FourWords>(kHandedWeights + (128 + Member()) * 16)},
                        LoadShared<TwoFloats>(kHandedFloats + Member() * 8)};
    Arrive(kTaken);
    return handed;
  }

  TANDEM_DEVICE static void SumValues(const Handed& handed, int index, int half, Sums& sums) {
    ScaleRows(sums, handed.floats);
    BeginWgmma(sums);
    TANDEM_UNROLL
    for (int k = 0; k < 2; ++k) {
      const int values = Tile(index) + half * 4 * kMlaBlockBytes + k * 16 * 128;
      Wgmma(sums, handed.weights[k].word, Descriptor(values, kMlaBlockBytes));
    }
    WaitWgmma(sums);
    Arrive(Of(kEmpty, index));
  }

  // Rows past the item's own belong to other tokens or are zeros, and their results are dropped.
  TANDEM_DEVICE static void FetchQueries(const Sm90MlaArgs& p, const WorkItem& item, int count) {
    SyncWarpgroup();
    if (Member() == 0) {
      ArriveExpecting(kQueriesLanded, kFirstTile);
      for (int block = 0; block < kMlaBlocks; ++block) {
        CopyBox(block * kQueryBlockBytes, p.queries, block * 64, FirstQuery(p.attention, item),
                kQueriesLanded);
      }
    }
    WaitPhase(kQueriesLanded, count);
  }

  TANDEM_DEVICE static void Score(const Sm90MlaArgs& args) {
    const AttentionArgs& p = args.attention;
    const int first_item = p.part_begins[BlockX()];
    int index = 0;
    int handed_count = 0;
    for (int i = first_item; i < p.part_begins[BlockX() + 1]; ++i) {
      const WorkItem item = p.items[i];
      FetchQueries(args, item, i - first_item);
      OnlineSoftmax softmax(p, item, Warp() * 16);
      Sums sums = {};
      for (int first = item.begin; first < item.end; first += kMlaTileTokens, ++index) {
        WaitPhase(Of(kFull, index), index / kTiles);
        float scores[4][4] = {};
        const uint64_t queries = Descriptor(0, 16);
        const uint64_t keys = Descriptor(Tile(index), 16);
        BeginWgmma(scores);
        TANDEM_UNROLL
        for (int k = 0; k < kMlaHeadDim / 16; ++k) {
          // A descriptor begins with its address, in units of 16 bytes.
          Wgmma(scores, queries + (k / 4 * kQueryBlockBytes + k % 4 * 32) / 16,
                keys + (k / 4 * kMlaBlockBytes + k % 4 * 32) / 16);
        }
        WaitWgmma(scores);
        const TwoFloats factors = softmax.Weigh(scores, first, p.scale);
        const Handed handed{{PackWeights(scores[0], scores[1]), PackWeights(scores[2], scores[3])},
                            factors};
        Hand(handed, handed_count);
        SumValues(handed, index, 0, sums);
      }
      const TwoFloats totals = softmax.Finish(p, item, Warp() * 16);
      Hand({{}, totals}, handed_count);
      WriteRows(p, item, Warp() * 16, 0, sums, totals);
    }
  }

  TANDEM_DEVICE static void Follow(const AttentionArgs& p) {
    int index = 0;
    int taken_count = 0;
    for (int i = p.part_begins[BlockX()]; i < p.part_begins[BlockX() + 1]; ++i) {
      const WorkItem item = p.items[i];
      Sums sums = {};
      for (int first = item.begin; first < item.end; first += kMlaTileTokens, ++index) {
        SumValues(Take(taken_count), index, 1, sums);
      }
      WriteRows(p, item, Warp() % 4 * 16, kKvLoraRank / 2, sums, Take(taken_count).floats);
    }
  }
};

TANDEM_KERNEL(Sm90MlaBf16) { Sm90Mla<false>::Run(p); }
TANDEM_KERNEL(Sm90MlaFp8) { Sm90Mla<true>::Run(p); }

}  // namespace tandem::kernels::cuda
