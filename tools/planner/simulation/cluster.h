// Runs requests through the router's own life cycle, prefix index and routing, and through
// simulated workers. Messages take no time. The same arguments always give the same result.
#pragma once

#include <vector>

#include "base/status.h"
#include "tools/planner/simulation/layout.h"
#include "tools/planner/simulation/load.h"
#include "tools/planner/unit_step.h"

namespace tandem::planner {

struct Pacing {
  // With more than 0, the requests' times are ignored, and this many are open at any time.
  int clients = 0;
  // Each request ends with its first token, so the decode pool is not simulated.
  bool prefill_only = false;
};

// What happened to one request. Times are in seconds from the start.
struct RequestOutcome {
  double ttft() const { return first_token - arrived; }

  double arrived = 0;
  double first_token = 0;
  double ended = 0;
  int cached_tokens = 0;
  // The prefill unit that computed its first token.
  int unit = 0;
};

struct ClusterRun {
  // In the order of the load.
  std::vector<RequestOutcome> outcomes;
  int preemptions = 0;
  // The steps up to the last arrival, since the pools only empty after it. For a pool that had no
  // step by then, all steps.
  StepTotals prefill;
  StepTotals decode;
  // The sum of the times of all prefill steps, in all units.
  double prefill_seconds = 0;
};

// Each request must fit a rank of either pool.
absl::StatusOr<ClusterRun> SimulateCluster(const Deployment& deployment, const Load& load,
                                           Pacing pacing = {});

}  // namespace tandem::planner
