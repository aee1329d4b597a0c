// The second half of planning. The search of plan.h compares layouts by their mean rank. Here the
// chosen units run the load on simulated time, and the pools are sized by what they reach.
#pragma once

#include "tools/planner/plan.h"
#include "tools/planner/simulation/layout.h"
#include "tools/planner/simulation/load.h"

namespace tandem::planner {

// Replaces each pool's capacity, step, latencies and number of units. To meet a latency target it
// may also make the steps smaller, and to save devices it may change a unit's size. `load` is a
// sample of the plan's workload, at any rate. Unless `rate_given`, the rate becomes the one that
// just fills a unit.
absl::StatusOr<Plan> SimulatePlan(const Plan& searched, const Load& load, const Goals& goals,
                                  bool rate_given, const Conditions& conditions);

}  // namespace tandem::planner
