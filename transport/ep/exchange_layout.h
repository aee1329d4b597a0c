// The all-to-alls of an MoE layer, and the sizes of their buffers. The dispatcher allocates by this
// layout, and the memory plan counts by it.
#pragma once

#include <cstdint>
#include <vector>

#include "transport/ep/all_to_all.h"
#include "transport/ep/token_dispatcher.h"

namespace tandem::ep {

// Equal on all ranks.
struct AllToAllOptions {
  // Its hidden_size is a multiple of 8.
  MoeShape shape;
  int moe_layers = 0;
  // At most kMaxMicroBatches.
  int micro_batches = 1;
  int ranks_per_node = 1;
  // Whether a token crosses to another node only once, to the rank with its own local index, which
  // forwards it within the node. `ranks_per_node` then divides the number of ranks. If the number
  // of nodes divides that of the expert groups, all replicas of a group's experts must be on one
  // node, and that rank also sums the group's outputs.
  bool by_node = false;
  // Whether tokens are dispatched in FP8 instead of BF16.
  bool fp8 = false;
  // The buffers have room for half as much again as a full step sends when it is routed evenly.
  // Within this many bytes they get more, up to what the worst routing needs.
  uint64_t ample_bytes = uint64_t{1} << 30;
};

struct ExchangeLayout {
  static ExchangeLayout For(const AllToAllOptions& options, int rank, int ranks);

  // The most rows that a rank's experts get in a round.
  int64_t max_rows() const { return int64_t{limits.ranks} * limits.rows_per_rank; }
  // The most experts that one token can have on one rank.
  int max_local_choices() const;
  // The entries of the tables in which a rank finds the outputs for its own tokens, and those that
  // it sums for other ranks.
  size_t output_table_entries() const { return size_t{1} * format.max_tokens * format.top_k; }
  size_t sum_table_entries() const;

  // The rows that the experts work on, and all other memory.
  uint64_t workspace_bytes() const { return max_rows() * 2 * format.hidden_size; }
  uint64_t buffer_bytes() const;

  // The operations of all micro-batches. Each has its dispatch, and then its combine.
  std::vector<AllToAllOp> Ops() const;

  kernels::DispatchFormat format;
  kernels::RoundLimits limits;
  int micro_batches = 1;
  // No routing of this many tokens on each rank takes a second round.
  int safe_tokens = 0;
  // A rank's own tokens, as records.
  kernels::PeerBuffers packed;
  // One all-to-all, or one across the nodes and then one within the node.
  std::vector<AllToAllBuffers> dispatch;
  // One all-to-all, or with `format.sum_on_node` one within the node and then one across the nodes.
  std::vector<AllToAllBuffers> combine;
};

}  // namespace tandem::ep
