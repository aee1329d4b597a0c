// What a user of the engine sets and sees of expert parallelism.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "transport/ep/process_group.h"

namespace tandem::engine {

// Equal on all ranks of a unit, except for `group`, `rebalance_source` and `trace_file`.
struct UnitOptions {
  // Null for a rank that is alone. It must outlive the engine.
  ep::ProcessGroup* group = nullptr;
  // With `by_node`, it divides the number of ranks. 0: all are on one node.
  int ranks_per_node = 0;
  // For prefill: experts are placed by group and node, and a token crosses to a node only once.
  // Otherwise they are placed globally, and a token goes straight to each rank.
  bool by_node = false;
  // Rounded up until all ranks hold equally many experts.
  int redundant_experts = 0;
  // The number of steps between two rebalances. With 0, experts never move.
  int rebalance_steps = 1000;
  // Where a rank gets its new experts: "peer", "checkpoint", or "auto" for whichever is quicker.
  std::string rebalance_source = "auto";
  // "auto", "on" or "off".
  std::string overlap = "auto";
  // Whether prefill spreads long prompts: "off", "auto" where that pays by the estimated costs, or
  // "on" as if fetching a prompt's context cost nothing.
  std::string context_parallel = "auto";
  // "fp8", "bf16", or "auto": FP8 between GPUs, and otherwise BF16.
  std::string dispatch_dtype = "auto";
  // As ep::AllToAllOptions::ample_bytes. Unset: what suits the pool.
  std::optional<uint64_t> ample_exchange_bytes;
  // Whether the ranks time their stages, and where rank 0 writes the trace.
  bool tracing = false;
  std::filesystem::path trace_file;
};

// The experts that a rank has read from one source, in bytes as the device keeps them.
struct ExpertReads {
  void operator+=(const ExpertReads& more) {
    bytes += more.bytes;
    seconds += more.seconds;
  }

  uint64_t bytes = 0;
  double seconds = 0;
};

struct ExpertReport {
  // Over the last steps: the tokens that each layer's busiest rank got, divided by the mean.
  double imbalance = 1;
  // The rest counts what this rank has done since the last report.
  // Layers that have been placed anew.
  uint64_t rebalanced_layers = 0;
  // This rank's slots that got another expert, and where it read the experts.
  uint64_t rebalanced_slots = 0;
  ExpertReads from_peers;
  ExpertReads from_checkpoint;
  // Tokens dispatched, once for each layer, by the number of nodes that their experts were on.
  std::vector<uint64_t> tokens_by_nodes;
  // How many of those nodes were not this rank's.
  uint64_t other_nodes = 0;
  // Tokens sent to other ranks, forwarded ones included.
  uint64_t rows_within_node = 0;
  uint64_t rows_across_nodes = 0;
  // Rounds of a dispatch beyond its first, for tokens that did not fit the buffers.
  uint64_t extra_rounds = 0;
  // How long the device had nothing to compute while it waited for a dispatch or a combine.
  double exposed_seconds = 0;
  // Steps that ran as one micro-batch, and as two.
  uint64_t unsplit_steps = 0;
  uint64_t split_steps = 0;
  // How many of those steps tried the way that is believed to be slower.
  uint64_t overlap_trial_steps = 0;
};

}  // namespace tandem::engine
