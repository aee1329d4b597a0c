// Latent rows in shared memory: nine blocks of 64 BF16 columns, each with Hopper's 128-byte
// swizzle.
#pragma once

#include "kernels/cuda/device/kv.cuh"
#include "kernels/cuda/device/split_kv.cuh"

namespace tandem::kernels::cuda {

inline constexpr int kMlaBlocks = kMlaHeadDim / 64;
inline constexpr int kMlaBlockBytes = kMlaTileTokens * 128;

// In a tile of kMlaTileTokens rows. `dim` is a multiple of 8.
TANDEM_DEVICE int MlaTileOffset(int row, int dim) {
  return dim / 64 * kMlaBlockBytes + row * 128 + ((dim / 8 ^ row) & 7) * 16;
}

TANDEM_DEVICE int SlotAt(const AttentionArgs& p, const WorkItem& item, int position) {
  return PageAt(p, item, position) * kPageTokens + position % kPageTokens;
}

// Of this block's tile, among all queries.
TANDEM_DEVICE int FirstQuery(const AttentionArgs& p, const WorkItem& item) {
  return item.first_row * p.group + BlockY() * p.tile_rows;
}

// Widens FP8 rows to a tile. Those from `written` on become zeros, since a weight of 0 does not
// cancel a NaN. `thread` is one of kThreads.
template <int kThreads>
TANDEM_DEVICE void WidenTile(int from, int to, int written, int thread) {
  constexpr int kRowBytes = sizeof(Fp8MlaRow);
  constexpr int kScales = offsetof(Fp8MlaRow, scales);
  constexpr int kRope = offsetof(Fp8MlaRow, rope);
  const int dim = thread % 64 * 8;
  // Loads go first, since the compiler may not move them past a store.
  constexpr int kRowStep = kThreads / 64;
  TANDEM_KEEP_LOOP
  for (int first = thread / 64; first < kMlaTileTokens; first += 8 * kRowStep) {
    TwoWords codes[8];
    float scales[8];
    TANDEM_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int row = first + i * kRowStep;
      const int in = from + row * kRowBytes;
      codes[i] = LoadShared<TwoWords>(in + dim);
      scales[i] = row < written ? LoadShared<float>(in + kScales + dim / kFp8BlockSize * 4) : 0;
    }
    TANDEM_UNROLL
    for (int i = 0; i < 8; ++i) {
      StoreShared(to + MlaTileOffset(first + i * kRowStep, dim), WidenEight(codes[i], scales[i]));
    }
  }
  for (int i = thread; i < kMlaTileTokens * 8; i += kThreads) {
    const int row = i / 8;
    const auto rope = LoadShared<FourWords>(from + row * kRowBytes + kRope + i % 8 * 16);
    StoreShared(to + MlaTileOffset(row, kKvLoraRank + i % 8 * 8), rope);
  }
}

}  // namespace tandem::kernels::cuda
