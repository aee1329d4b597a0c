// The experts of one simulated unit. A trace has no text, so their loads are assumed: log-normal,
// independent in each layer, and slowly drifting. They are placed as a worker's balancer does it.
#pragma once

#include <random>
#include <vector>

#include "scheduler/placement.h"
#include "tools/planner/simulation/layout.h"
#include "tools/planner/unit_step.h"

namespace tandem::planner {

class ExpertLoads {
 public:
  // A unit that rebalances begins as one that has been running for a while: balanced.
  ExpertLoads(const Unit& unit, const Conditions& conditions);

  // Call it once for each step, with the step's time and its tokens on all ranks.
  const ExpertShares& ForStep(double now, double tokens);

 private:
  struct Layer {
    // For each expert: a standard normal variable, the load that follows from it, and the tokens
    // that the balancer has counted.
    std::vector<double> normal;
    std::vector<double> loads;
    std::vector<double> counted;
    scheduler::Placement placement;
  };

  // Keeps this correlation with the loads so far.
  void Drift(double correlation);
  void CountTokens();
  void Rebalance();
  void UpdateShares();

  const Conditions conditions_;
  scheduler::ExpertLayout layout_;
  std::mt19937_64 random_;
  // Empty unless the unit is expert-parallel.
  std::vector<Layer> layers_;
  ExpertShares shares_;
  double drifted_at_ = 0;
  double uncounted_tokens_ = 0;
  int steps_since_rebalance_ = 0;
};

}  // namespace tandem::planner
