// Times a step in which each rank of a unit has its own work. The ranks meet in every layer, so
// attention takes as long as on the slowest rank, and the experts as long as on the busiest.
#pragma once

#include <vector>

#include "tools/planner/step.h"

namespace tandem::planner {

// How the routed tokens fall on the ranks. With evenly loaded experts, all of these are 1.
struct ExpertShares {
  // [replicas]: a rank's tokens divided by the mean, over all layers.
  std::vector<double> of_rank;
  // The mean over the layers of the largest share in that layer.
  double busiest = 1;
};

// [micro_batches, replicas]. A step that overlaps may also have just one list, if each rank splits
// its work by itself. With two lists, the ranks meet before each micro-batch's attention.
using UnitWork = std::vector<std::vector<StepWork>>;

// All times are in seconds.
struct UnitStepTime {
  // Its `compute` and `memory` are those of the ranks that the others wait for.
  StepTime step;
  // The time for which a rank computes, without its waiting: the largest, and the mean.
  double slowest = 0;
  double mean = 0;
};

// The step is never shorter than --balance-efficiency says, since real routing varies from step to
// step in ways that `shares` does not know. At least one rank must have a token.
UnitStepTime TimeUnitStep(const Unit& unit, const UnitWork& work, const ExpertShares& shares);

// Sums over steps.
struct StepTotals {
  void Add(const UnitStepTime& time);
  StepTotals& operator+=(const StepTotals& other);

  // These two need at least one step. The imbalance weighs each step by its time.
  StepTime MeanStep() const;
  double imbalance() const { return sums.slowest / sums.mean; }

  double steps = 0;
  UnitStepTime sums;
  // The seconds of the steps that were bound by compute, by memory bandwidth and by the network.
  std::array<double, 3> bound_seconds{};
};

}  // namespace tandem::planner
