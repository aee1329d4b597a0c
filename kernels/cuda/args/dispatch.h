// The kernels that pack and unpack an all-to-all. They read their counts from the buffers and give
// each record to a warp, so their grids are the same for every batch. The grid's y runs over the
// buffers that are read.
#pragma once

#include "kernels/cuda/args/kernel.h"
#include "kernels/dispatch_format.h"

namespace tandem::kernels::cuda {

// One block.
struct ClearBuffersArgs {
  PeerBuffers buffers;
};
inline constexpr Kernel<ClearBuffersArgs> kClearBuffers{"ClearBuffers", 32};

// Adds the GPU's clock, in microseconds, times `sign`. One block.
struct AddClockArgs {
  uint32_t* counter;
  int sign;
};
inline constexpr Kernel<AddClockArgs> kAddClock{"AddClock", 32};

// A block for each row.
struct PackTokensArgs {
  Count count;
  DispatchFormat format;
  View<float> in;
  View<int32_t> topk_ids;
  ExpertMap map;
  PeerBuffers packed;
  uint32_t* node_counts;
};
inline constexpr Kernel<PackTokensArgs> kPackTokens{"PackTokens", 128};

struct ForwardTokensArgs {
  int blocks;
  DispatchFormat format;
  PeerBuffers from;
  const int32_t* peer_of_rank;
  PeerBuffers out;
  uint32_t* sent;
};
inline constexpr Kernel<ForwardTokensArgs> kForwardTokens{"ForwardTokens", 128};

// Sets each offset to the end of its expert's rows. One block, with a word of shared memory for
// each local expert.
struct CountTokensArgs {
  DispatchFormat format;
  PeerBuffers in;
  int32_t* offsets;
  uint32_t* received;
};
inline constexpr Kernel<CountTokensArgs> kCountTokens{"CountTokens", 512};

// Counts each offset down to the beginning of its expert's rows.
struct UnpackTokensArgs {
  int blocks;
  DispatchFormat format;
  PeerBuffers in;
  int32_t* offsets;
  View<uint16_t> rows;
  TokenSource* sources;
};
inline constexpr Kernel<UnpackTokensArgs> kUnpackTokens{"UnpackTokens", 128};

struct PackOutputsArgs {
  int blocks;
  Count count;
  View<uint16_t> rows;
  const TokenSource* sources;
  PeerBuffers out;
};
inline constexpr Kernel<PackOutputsArgs> kPackOutputs{"PackOutputs", 128};

struct UnpackOutputsArgs {
  int blocks;
  PeerBuffers in;
  View<int32_t> output_rows;
  View<uint16_t> outputs;
};
inline constexpr Kernel<UnpackOutputsArgs> kUnpackOutputs{"UnpackOutputs", 128};

}  // namespace tandem::kernels::cuda
