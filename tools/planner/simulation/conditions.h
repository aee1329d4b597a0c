#pragma once

#include <cstdint>

namespace tandem::planner {

// What a simulation assumes about the experts' loads, and the seed of its random draws.
struct Conditions {
  uint64_t seed = 0;
  // As for a worker.
  int rebalance_steps = 1000;
  // The standard deviation of the experts' loads, divided by their mean. Granite 3.1 1B-A400M's
  // busiest of four ranks gets 1.23 times the mean before any rebalance, which takes about this.
  double expert_spread = 0.6;
  // The seconds in which the correlation of the experts' loads with today's falls to 1/e.
  double expert_drift = 3600;
};

}  // namespace tandem::planner
