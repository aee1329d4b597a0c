// Computes how many units of one kind a workload needs, and the latency that they then give.
#pragma once

#include <variant>

#include "tools/planner/goals.h"
#include "tools/planner/step.h"
#include "tools/planner/workload.h"

namespace tandem::planner {

// A throughput gain below this factor is not worth a larger unit, a larger step or more latency.
inline constexpr double kMinGain = 1.02;

struct Pool {
  Unit unit;
  // This is always a whole number.
  double units = 0;
  // The size of a full step in one data-parallel replica: tokens in prefill, sequences in decode.
  int batch = 0;
  StepTime step;
  Memory memory;
  // The requests per second that one unit serves when every step is full.
  double unit_capacity = 0;
  Bound bound = Bound::kCompute;
  // The mean TTFT (prefill) or TPOT (decode) in seconds: first for a request on an idle pool, and
  // then at the workload's rate.
  double latency_alone = 0;
  double latency = 0;
  // In a full step, the slowest rank's computing time divided by the mean.
  double slowest_rank_ratio = 1;

  double devices() const { return units * unit.ranks; }
  double capacity() const { return units * unit_capacity; }
};

// The two reasons why a unit cannot serve: a rank cannot hold even one request, or even a single
// request misses the latency target.
struct OutOfMemory {
  Unit unit;
  Memory memory;
  double kv_needed = 0;
};
struct TooSlow {
  Unit unit;
  double latency = 0;
  Bound bound = Bound::kCompute;
};

using Sizing = std::variant<Pool, OutOfMemory, TooSlow>;

// A rank's memory, with no more KV than the goals allow.
Memory RankMemory(const Unit& unit, int tokens, const Goals& goals);

bool Misses(double seconds, const std::optional<double>& target_ms);

// The fewest units that serve `rate` within the planned utilization.
double UnitsFor(const Pool& pool, double rate);

// Binary search for the largest number from 1 to `max` that passes, or 1 if none does. All numbers
// up to some point must pass, and none after it.
template <typename Test>
int LargestPassing(int max, Test passes) {
  int min = 1;
  while (min < max) {
    const int middle = (min + max + 1) / 2;
    if (passes(middle)) {
      min = middle;
    } else {
      max = middle - 1;
    }
  }
  return min;
}

// `load.rate` must be set.
Sizing SizePrefill(const Unit& unit, int chunk_tokens, const Workload& load, const Goals& goals);
Sizing SizeDecode(const Unit& unit, const Workload& load, const Goals& goals);

}  // namespace tandem::planner
