// Elementwise kernels. Most give each row one thread block.
#pragma once

#include "kernels/block_copy.h"
#include "kernels/cuda/args/kernel.h"
#include "kernels/weight_format.h"

namespace tandem::kernels::cuda {

// Copies what the host staged. `range` holds an offset into `staged`, and a size.
struct UnstageArgs {
  const std::byte* staged;
  const int32_t* range;
  std::byte* out;
};
inline constexpr int kUnstageBlocks = 4;
inline constexpr Kernel<UnstageArgs> kUnstage{"Unstage"};

// Unlike the others, it gives each token a thread.
struct ResolveTokenIdsArgs {
  Count count;
  int32_t* token_ids;
  const int32_t* sampled;
};
inline constexpr Kernel<ResolveTokenIdsArgs> kResolveTokenIds{"ResolveTokenIds"};

struct EmbedArgs {
  Count count;
  Weights table;
  WeightFormat format;
  const int32_t* token_ids;
  View<float> out;
};
inline constexpr Kernel<EmbedArgs> kEmbed{"Embed"};

struct GatherArgs {
  Count count;
  View<float> in;
  const int32_t* indices;
  View<float> out;
};
inline constexpr Kernel<GatherArgs> kGather{"Gather"};

// A thread block for each block of bytes.
struct CopyBlocksArgs {
  const std::byte* from;
  std::byte* to;
  const BlockCopy* blocks;
  int bytes;
};
inline constexpr Kernel<CopyBlocksArgs> kCopyBlocks{"CopyBlocks"};

struct ScaleArgs {
  Count count;
  View<float> tensor;
  float factor;
};
inline constexpr Kernel<ScaleArgs> kScale{"Scale"};

// What a reduction over a block needs.
inline constexpr int kReductionSharedBytes = 512;

struct RmsNormArgs {
  Count count;
  View<float> in;
  const float* weight;
  float epsilon;
  View<float> out;
};
inline constexpr Kernel<RmsNormArgs> kRmsNorm{"RmsNorm"};

struct CosSinArgs {
  Count count;
  const int32_t* positions;
  const float* inv_freq;
  float mscale;
  View<float> cos_sin_cache;
};
inline constexpr Kernel<CosSinArgs> kComputeCosSin{"ComputeCosSin", 64};

struct RopeArgs {
  Count count;
  View<float> cos_sin_cache;
  bool interleaved;
  int head_dim;
  int offset;
  View<float> tensor;
};
inline constexpr Kernel<RopeArgs> kApplyRope{"ApplyRope"};

// Copies `cols` values of each head, and pads them with zeros up to `padded`. With `gate`, which is
// laid out like `in`, each value is multiplied by silu(gate).
struct ConvertArgs {
  Count count;
  Values in;
  Values out;
  int heads;
  int cols;
  int padded;
  Values gate = {};
  const float* bias = nullptr;
  bool add = false;
};
inline constexpr Kernel<ConvertArgs> kConvert{"Convert"};

// To FP8, with a scale for each 128 values of a row. `out.cols` is a multiple of 128.
struct QuantizeArgs {
  Count count;
  Values in;
  View<uint8_t> out;
  float* scales;
  // A scale's index is row * row_step + block * block_step.
  int row_step;
  int block_step;
};
inline constexpr Kernel<QuantizeArgs> kQuantize{"Quantize"};

}  // namespace tandem::kernels::cuda
