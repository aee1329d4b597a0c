// A part of PlanPrefillStep: it gives chunks to the ranks, up to a limit on each rank's time.
#pragma once

#include <span>
#include <vector>

#include "scheduler/prefill_step.h"

namespace tandem::scheduler {

// One way to run a step.
struct StepShape {
  bool spread = false;
  int micro_batches = 1;
};

struct FilledStep {
  std::vector<PrefillChunk> chunks;
  // Whether all prompts end in it.
  bool complete = true;
  // The sums over the micro-batches of the slowest rank's time, and of the most pages fetched.
  double time = 0;
  int fetched_pages = 0;
};

// `limit` is for the whole step. `crowded` says that the prompts do not all fit: short ones then go
// first, and no time goes to chunks that mostly read their context. `costs` replaces the unit's.
FilledStep FillRanks(std::span<const ReadyPrompt> prompts, const PrefillUnit& unit,
                     const PrefillCosts& costs, StepShape shape, double limit, bool crowded);

}  // namespace tandem::scheduler
