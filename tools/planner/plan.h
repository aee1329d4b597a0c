// The planner's search: it finds the fewest devices that serve a workload within its goals, if all
// ranks have the same work. simulate_plan.h then corrects the result for the slowest rank.
// docs/planning.md explains how a step is modelled, and what the model leaves out.
#pragma once

#include "base/status.h"
#include "tools/planner/pool.h"

namespace tandem::planner {

struct Plan {
  // Its rate is always set. If the user gave none, the planner takes the units that are best at a
  // large scale, and picks the rate that just fills one unit of one pool and at least one unit of
  // the other.
  Workload load;
  Pool prefill;
  Pool decode;
};

// Returns an error that says why, if a unit cannot have that many ranks.
absl::Status CheckRanks(const Setup& setup, int ranks);

// The error for a latency target that no pool can meet.
absl::Status OutOfReach(const TooSlow& miss, const Goals& goals);

// Of two plans with the same number of devices, it takes the one with more capacity. A dense model
// gets several ranks only if one rank is not enough. An error says what does not fit or which
// target is out of reach, and by how much. `setup` must outlive the plan.
absl::StatusOr<Plan> MakePlan(const Setup& setup, const Workload& load, const Goals& goals);

}  // namespace tandem::planner
