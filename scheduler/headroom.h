// How much spare capacity a pool needs. The autoscaler and the planner both use this.
#pragma once

#include <cmath>

namespace tandem::scheduler {

// A pool is sized for at most this utilization. The rest absorbs bursts, and the growth in load
// while a new worker starts.
inline constexpr double kMaxUtilization = 0.85;

// Returns the mean wait in an M/M/c queue with `servers` servers, in units of the mean service
// time. This is Sakasegawa's approximation, which is exact for one server.
inline double MeanWait(double servers, double utilization) {
  return std::pow(utilization, std::sqrt(2 * (servers + 1)) - 1) / (servers * (1 - utilization));
}

}  // namespace tandem::scheduler
