#pragma once

#include <optional>

namespace tandem::planner {

// These are the upper limits of a worker's --ranks and --max-batch.
inline constexpr int kMaxRanks = 512;
inline constexpr int kMaxBatch = 4096;

// The constraints on a plan. The planner chooses every value that is unset.
struct Goals {
  // Limits on the mean time to first token and time per output token, in milliseconds.
  std::optional<double> ttft;
  std::optional<double> tpot;

  std::optional<int> prefill_ranks;
  std::optional<int> decode_ranks;
  std::optional<int> chunk_tokens;
  // As for a worker, this is an upper limit and not a fixed size.
  std::optional<int> max_batch;
  std::optional<bool> overlap;
  // Draft tokens in a decode step. A model without an MTP layer never drafts.
  std::optional<int> draft_tokens;
  // The upper limit on one rank's KV cache, in bytes.
  std::optional<double> kv_memory;
};

}  // namespace tandem::planner
