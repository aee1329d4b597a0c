// The kernels that pack and unpack an all-to-all. They read their counts from the buffers and give
// each record to a warp, so their grids are the same for every batch. The grid's y runs over the
// buffers that are read.
#pragma once

#include "kernels/cuda/args/kernel.h"
#include "kernels/dispatch_format.h"

namespace tandem::kernels::cuda {

// Empties `buffers`, and passes on whether any of `from` has more. `from` may have no peers. One
// block.
struct ClearBuffersArgs {
  PeerBuffers buffers;
  PeerBuffers from;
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
  View<float> topk_weights;
  ExpertMap map;
  PeerBuffers packed;
  uint32_t* node_counts;
};
inline constexpr Kernel<PackTokensArgs> kPackTokens{"PackTokens", 128};

// One block, with TakeRoundSharedBytes of shared memory.
struct TakeRoundArgs {
  DispatchFormat format;
  RoundLimits limits;
  bool first_round;
  PeerBuffers packed;
};
inline constexpr Kernel<TakeRoundArgs> kTakeRound{"TakeRound", 512};
// Two counters for each rank.
constexpr int TakeRoundSharedBytes(int ranks) { return 8 * ranks; }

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
  int32_t* more;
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

// A thread for each record.
struct IndexOutputsArgs {
  int blocks;
  PeerBuffers in;
  int32_t* table;
};
inline constexpr Kernel<IndexOutputsArgs> kIndexOutputs{"IndexOutputs", 128};

struct SumGroupsArgs {
  int blocks;
  DispatchFormat format;
  PeerBuffers forwarded;
  View<uint16_t> outputs;
  const int32_t* table;
  PeerBuffers out;
};
inline constexpr Kernel<SumGroupsArgs> kSumGroups{"SumGroups", 128};

}  // namespace tandem::kernels::cuda
