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

// `load.rate` must be set.
Sizing SizePrefill(const Unit& unit, int chunk_tokens, const Workload& load, const Goals& goals);
Sizing SizeDecode(const Unit& unit, const Workload& load, const Goals& goals);

}  // namespace tandem::planner
