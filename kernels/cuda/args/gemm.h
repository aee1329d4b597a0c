// The portable GEMM kernels.
#pragma once

#include "kernels/cuda/args/kernel.h"

namespace tandem::kernels::cuda {

// Rows that one block multiplies with one group's weights.
struct RowTile {
  int group;
  int first;
  int rows;
};

// out[M, N] = in[M, K] · weights[N, K]ᵀ. The grid's x runs over N, and its y over M. In a grouped
// GEMM each group has its own weights. A group is either a run of rows (with `tiles`), or one head
// of every row (the grid's z).
struct GemmArgs {
  Count count;
  // BF16, padded with zeros from size_k to a multiple of kTileK.
  Values in;
  int size_k;
  int size_n;
  Values out;
  Weights weights = {};
  const Weights* groups = nullptr;
  const RowTile* tiles = nullptr;
  const float* bias = nullptr;
  bool add = false;
};

// A thread block computes a tile of [side, side] outputs, with `stages` pipeline stages.
struct GemmTiling {
  int side;
  int stages;

  constexpr int SharedBytes(bool fp8) const { return stages * side * kTileK * (fp8 ? 3 : 4); }
};
inline constexpr GemmTiling kSmallTiling{32, 6};
inline constexpr GemmTiling kLargeTiling{128, 3};
inline constexpr Kernel<GemmArgs> kSmallBf16Gemm{"SmallBf16Gemm", 128};
inline constexpr Kernel<GemmArgs> kSmallFp8Gemm{"SmallFp8Gemm", 128};
inline constexpr Kernel<GemmArgs> kLargeBf16Gemm{"LargeBf16Gemm"};
inline constexpr Kernel<GemmArgs> kLargeFp8Gemm{"LargeFp8Gemm"};

// Cuts each group's rows into tiles of `side`, and leaves the rest of the `capacity` tiles empty.
// One block, with a word of shared memory for each group.
struct CutTilesArgs {
  const int32_t* offsets;
  int groups;
  int side;
  int capacity;
  RowTile* tiles;
};
inline constexpr Kernel<CutTilesArgs> kCutTiles{"CutTiles"};

// A GEMM in FP32 throughout, for an MoE router's gate.
struct F32GemmArgs {
  Count count;
  View<float> in;
  const float* weights;
  View<float> out;
  const float* bias;
  bool add;
};
inline constexpr int kF32TileM = 8;
inline constexpr int kF32TileN = 16;
inline constexpr Kernel<F32GemmArgs> kF32Gemm{"F32Gemm", 128};

}  // namespace tandem::kernels::cuda
