#pragma once

#include "engine/memory_plan.h"
#include "scheduler/prefill_step.h"

namespace tandem::engine {

// What the prefill scheduler needs to know of a unit with these settings, apart from its free
// pages. Workers and the planner's simulation both schedule by it. `cores` are those of a
// rank on a CPU.
scheduler::PrefillUnit PrefillUnitOf(const ModelShape& model, const RankSettings& rank, int cores);

}  // namespace tandem::engine
