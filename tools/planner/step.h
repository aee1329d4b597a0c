// A roofline model of one step. Each operation takes the longer of its compute time and its memory
// time, and the operations run one after another.
#pragma once

#include <string_view>

#include "tools/planner/unit.h"

namespace tandem::planner {

enum class Bound { kCompute, kMemoryBandwidth, kNetwork, kKvMemory, kLatencyTarget };

// Returns the name in the report, such as "memory bandwidth".
std::string_view BoundName(Bound bound);

// The work of one data-parallel replica in a step, in tokens. All replicas have the same work.
struct StepWork {
  double tokens = 0;
  // The tokens that go through the LM head.
  double sampled = 0;
  // The context length that each token attends to.
  double context = 0;
  // The tokens whose KV is read, and those whose KV is transferred between the pools meanwhile.
  double read = 0;
  double transferred = 0;
};

// All times are in seconds.
struct StepTime {
  // The time in compute-bound operations, and the time in memory-bound ones.
  double compute = 0;
  double memory = 0;
  // The time on the links, including what overlap hides.
  double network = 0;
  // The step's duration. It leaves out what overlap hides, and includes waiting for the busiest
  // rank.
  double total = 0;
  // This is kCompute, kMemoryBandwidth or kNetwork.
  Bound bound = Bound::kCompute;
};

StepTime TimeStep(const Unit& unit, const StepWork& work);

}  // namespace tandem::planner
