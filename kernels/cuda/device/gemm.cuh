// GEMMs on mma.sync. FP8 weights are converted to BF16 in registers, so no FP8 instruction is
// needed.
#pragma once

#include "kernels/cuda/args/gemm.h"
#include "kernels/cuda/device/common.cuh"

namespace tandem::kernels::cuda {

// Two rows of warps share a block's tile. A pipeline stage holds kTileK columns of the activations,
// and then of the weights.
template <bool kFp8, int kSide, int kStages, int kThreads>
class BlockGemm {
 public:
  TANDEM_DEVICE static void Run(const GemmArgs& p) {
    const int first = BlockY() * kSide;
    const RowTile tile = p.tiles != nullptr
                             ? p.tiles[BlockY()]
                             : RowTile{BlockZ(), first, Min(kSide, *p.count - first)};
    if (tile.rows <= 0) return;
    const Weights weights = p.groups != nullptr ? p.groups[tile.group] : p.weights;
    const int steps = CeilDiv(p.size_k, kTileK);
    for (int step = 0; step < kStages - 1; ++step) Fetch(p, tile, weights, step, steps);

    Sums sums = {};
    for (int step = 0; step < steps; ++step) {
      WaitCopies<kStages - 2>();
      SyncBlock();
      Fetch(p, tile, weights, step + kStages - 1, steps);
      if (FirstRow() >= tile.rows) continue;
      if constexpr (kFp8) {
        const float scale =
            weights.scales[BlockX() * kSide / kFp8BlockSize * CeilDiv(p.size_k, kFp8BlockSize) +
                           step * kTileK / kFp8BlockSize];
        Sums part = {};
        Multiply(step % kStages * kStageBytes, part);
        ForEachSum([&](int m, int n, int i) { sums[m][n][i] += part[m][n][i] * scale; });
      } else {
        Multiply(step % kStages * kStageBytes, sums);
      }
    }
    Finish(p, tile, sums);
  }

 private:
  static constexpr int kRowBytes = 2 * kTileK;
  static constexpr int kWeightBytes = kFp8 ? kTileK : kRowBytes;
  static constexpr int kStageBytes = kSide * (kRowBytes + kWeightBytes);
  static constexpr int kTilesM = kSide / 2 / 16;
  static constexpr int kTilesN = kSide / (kThreads / 64) / 8;
  using Sums = float[kTilesM][kTilesN][4];

  TANDEM_DEVICE static int FirstRow() { return Warp() % 2 * kTilesM * 16; }
  TANDEM_DEVICE static int FirstN() { return Warp() / 2 * kTilesN * 8; }

  // Every other 128 bytes swap the halves of their rows, which spreads a warp's loads over the
  // banks.
  template <int kBytes>
  TANDEM_DEVICE static int Place(int row, int byte) {
    const int at = row * kBytes + byte;
    return at ^ (at >> 7 & 1) * (kBytes / 2);
  }

  template <typename Visit>
  TANDEM_DEVICE static void ForEachSum(Visit visit) {
    TANDEM_UNROLL
    for (int i = 0; i < kTilesM * kTilesN * 4; ++i) {
      visit(i / 4 / kTilesN, i / 4 % kTilesN, i % 4);
    }
  }

  template <int kBytes>
  TANDEM_DEVICE static void FetchRows(int to, const std::byte* from, ptrdiff_t pitch, int rows) {
    TANDEM_UNROLL
    for (int round = 0; round < kSide * kBytes / 16 / kThreads; ++round) {
      const int at = (round * kThreads + Thread()) * 16;
      const int row = at / kBytes;
      CopyAsync(to + Place<kBytes>(row, at % kBytes),
                from + Min(row, rows - 1) * pitch + at % kBytes, /*zeros=*/row >= rows);
    }
  }

  TANDEM_DEVICE static void Fetch(const GemmArgs& p, const RowTile& tile, const Weights& weights,
                                  int step, int steps) {
    if (step < steps) {
      const int stage = step % kStages * kStageBytes;
      const ptrdiff_t row = p.in.Index(tile.first, BlockZ(), step * kTileK);
      FetchRows<kRowBytes>(stage, static_cast<const std::byte*>(p.in.data) + 2 * row,
                           ptrdiff_t{2} * p.in.stride, tile.rows);
      const ptrdiff_t pitch = static_cast<ptrdiff_t>(steps) * kWeightBytes;
      FetchRows<kWeightBytes>(stage + kSide * kRowBytes,
                              weights.data + BlockX() * kSide * pitch + step * kWeightBytes, pitch,
                              p.size_n - BlockX() * kSide);
    }
    CommitCopies();
  }

  TANDEM_DEVICE static FourWords EightWeights(int stage, int n_index, int k_index) {
    const int weights = stage + kSide * kRowBytes;
    if constexpr (kFp8) {
      const auto [codes] = LoadShared<TwoWords>(weights + Place<kWeightBytes>(n_index, k_index));
      return {{Fp8PairToBf16(codes[0]), Fp8PairToBf16(codes[0], true), Fp8PairToBf16(codes[1]),
               Fp8PairToBf16(codes[1], true)}};
    } else {
      return LoadShared<FourWords>(weights + Place<kWeightBytes>(n_index, 2 * k_index));
    }
  }

  // The order along K does not matter, so a lane loads eight neighbouring values of both sides.
  TANDEM_DEVICE static void Multiply(int stage, Sums& sums) {
    TANDEM_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int k_index = half * 32 + Lane() % 4 * 8;
      FourWords b[kTilesN];
      TANDEM_UNROLL
      for (int n = 0; n < kTilesN; ++n) {
        b[n] = EightWeights(stage, FirstN() + n * 8 + Lane() / 4, k_index);
      }
      TANDEM_UNROLL
      for (int m = 0; m < kTilesM; ++m) {
        const int row = FirstRow() + m * 16 + Lane() / 4;
        const auto [upper] = LoadShared<FourWords>(stage + Place<kRowBytes>(row, 2 * k_index));
        const auto [lower] = LoadShared<FourWords>(stage + Place<kRowBytes>(row + 8, 2 * k_index));
        TANDEM_UNROLL
        for (int i = 0; i < 2 * kTilesN; ++i) {
          const int n = i % kTilesN;
          const int k = i / kTilesN * 2;
          Mma(sums[m][n], {upper[k], lower[k], upper[k + 1], lower[k + 1]}, b[n].word[k],
              b[n].word[k + 1]);
        }
      }
    }
  }

  TANDEM_DEVICE static void Finish(const GemmArgs& p, const RowTile& tile, const Sums& sums) {
    ForEachSum([&](int m, int n, int i) {
      const int row = FirstRow() + m * 16 + Lane() / 4 + i / 2 * 8;
      const int n_index = BlockX() * kSide + FirstN() + n * 8 + Lane() % 4 * 2 + i % 2;
      if (row >= tile.rows || n_index >= p.size_n) return;
      const ptrdiff_t at = p.out.Index(tile.first + row, BlockZ(), n_index);
      const float rest = (p.bias != nullptr ? p.bias[n_index] : 0) + (p.add ? Read(p.out, at) : 0);
      Write(p.out, at, sums[m][n][i] + rest);
    });
  }
};

template <bool kFp8>
using SmallGemm = BlockGemm<kFp8, kSmallTiling.side, kSmallTiling.stages, kSmallFp8Gemm.threads>;
template <bool kFp8>
using LargeGemm = BlockGemm<kFp8, kLargeTiling.side, kLargeTiling.stages, kLargeFp8Gemm.threads>;

TANDEM_KERNEL(SmallBf16Gemm) { SmallGemm<false>::Run(p); }
TANDEM_KERNEL(SmallFp8Gemm) { SmallGemm<true>::Run(p); }
TANDEM_KERNEL(LargeBf16Gemm) { LargeGemm<false>::Run(p); }
TANDEM_KERNEL(LargeFp8Gemm) { LargeGemm<true>::Run(p); }

TANDEM_KERNEL(CutTiles) {
  for (int group = Thread(); group < p.groups; group += Threads()) {
    StoreShared(4 * group, CeilDiv(p.offsets[group + 1] - p.offsets[group], p.side));
  }
  SyncBlock();
  for (int index = Thread(); index < p.capacity; index += Threads()) {
    int group = 0;
    int left = index;
    for (; group < p.groups && left >= LoadShared<int>(4 * group); ++group) {
      left -= LoadShared<int>(4 * group);
    }
    const int first = p.offsets[group] + left * p.side;
    p.tiles[index] = {group, first,
                      group == p.groups ? 0 : Min(p.side, p.offsets[group + 1] - first)};
  }
}

// A warp computes four outputs of each row, and its lanes divide K.
TANDEM_KERNEL(F32Gemm) {
  const int first_row = BlockY() * kF32TileM;
  const int first_n = BlockX() * kF32TileN + Warp() * 4;
  const int count = *p.count;
  if (first_row >= count || first_n >= p.out.cols) return;
  const ptrdiff_t pitch = RoundUp(p.in.cols, kTileK);
  float sums[kF32TileM * 4] = {};
  for (int k_index = Lane(); k_index < p.in.cols; k_index += 32) {
    TANDEM_UNROLL
    for (int i = 0; i < kF32TileM * 4; ++i) {
      sums[i] += p.in[Min(first_row + i / 4, count - 1)][k_index] *
                 p.weights[Min(first_n + i % 4, p.out.cols - 1) * pitch + k_index];
    }
  }
  // Each round halves the sums that a lane holds, until lane i has all of sum i.
  TANDEM_UNROLL
  for (int round = 0; round < 5; ++round) {
    const int half = 16 >> round;
    const bool upper = (Lane() & half) != 0;
    TANDEM_UNROLL
    for (int i = 0; i < 16; ++i) {
      if (i >= half) continue;
      const auto given = BitCast<uint32_t>(upper ? sums[i] : sums[i + half]);
      sums[i] = (upper ? sums[i + half] : sums[i]) + BitCast<float>(ShuffleWord(given, half));
    }
  }
  const int row = first_row + Lane() / 4;
  const int n_index = first_n + Lane() % 4;
  if (row >= count || n_index >= p.out.cols) return;
  float& out = p.out[row][n_index];
  out = sums[0] + (p.bias != nullptr ? p.bias[n_index] : 0) + (p.add ? out : 0);
}

}  // namespace tandem::kernels::cuda
