// The planner's search: it finds the fewest devices that serve a workload within its goals.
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

// Of two plans with the same number of devices, it takes the one with more capacity. A dense model
// gets several ranks only if one rank is not enough. An error says what does not fit or which
// target is out of reach, and by how much. `setup` must outlive the plan.
absl::StatusOr<Plan> MakePlan(const Setup& setup, const Workload& load, const Goals& goals);

}  // namespace tandem::planner
