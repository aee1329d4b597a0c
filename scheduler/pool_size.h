// How many ranks each pool needs for the load that it has lately had. docs/scaling.md explains the
// rules.
#pragma once

#include <deque>

#include "scheduler/targets.h"

namespace tandem::scheduler {

// Each field is a moving average of a sum over a pool's ranks.
struct PoolLoad {
  // The ranks that are running a step with sequences of their own, and the sequences in those
  // steps.
  double loaded_ranks = 0;
  double batched = 0;
  // Prefill samples one token for each prompt.
  double sampled_per_second = 0;
  // The sequences that hold KV pages, whether or not they are in a step, and those that wait for
  // pages.
  double running = 0;
  double waiting = 0;
  double kv_pages_used = 0;
  // Not a sum: the share of the time in which some sequence waited for pages.
  double waiting_share = 0;
};

// The capacity of an average decode rank.
struct DecodeRank {
  double max_batch = 0;
  double kv_pages = 0;
  // The time per output token at a batch size of 1, or 0 if that has not been seen.
  double unbatched_tpot_seconds = 0;
};

// The decode pool's mean time per output token (TPOT), or 0 if it had no sequences.
double SecondsPerToken(const PoolLoad& decode);

// Returns enough ranks to keep up with the prompts, and to work off those that wait within
// `catch_up_seconds`.
double PrefillRanksNeeded(const PoolLoad& prefill, const PoolLoad& decode, const Targets& targets,
                          double catch_up_seconds);

double DecodeRanksNeeded(const PoolLoad& prefill, const PoolLoad& decode, const DecodeRank& rank,
                         const Targets& targets);

// Scales up at once, and scales down only when the lower demand has lasted for a whole window.
class StabilizationWindow {
 public:
  explicit StabilizationWindow(double window_seconds) : window_seconds_(window_seconds) {}

  // Returns the greatest `wanted` in the window that ends at `seconds`, which must not decrease.
  int Update(double seconds, int wanted);

 private:
  struct Peak {
    double seconds;
    int wanted;
  };

  double window_seconds_;
  // Each peak is later and lower than the one before.
  std::deque<Peak> peaks_;
};

}  // namespace tandem::scheduler
