// Measures each pool by itself, on simulated time, while it never lacks work.
#pragma once

#include "tools/planner/simulation/cluster.h"

namespace tandem::planner {

struct Throughput {
  // Of the whole pool.
  double requests_per_second = 0;
  StepTotals steps;
  // In decode: the mean time per output token, in seconds.
  double tpot = 0;
};

// Sends the load in its order through the router, with enough open requests to fill every step.
// At the end, the time in which a unit has nothing left and waits for the others is left out.
absl::StatusOr<Throughput> SaturatePrefill(const Deployment& deployment, const Load& load);

// Keeps `sequences` sequences on one decode unit, for about `steps` steps. They begin at random
// points of their answers, as in a unit that has long been running, and each that ends is replaced
// at once. Some request of the load must have more than one output token.
Throughput RunDecodeSteadily(const PoolLayout& layout, const Conditions& conditions,
                             const Load& load, int sequences, int steps);

inline bool NeedsDecode(const Load& load) {
  return std::ranges::max_element(load, {}, &TimedRequest::output)->output > 1;
}

}  // namespace tandem::planner
