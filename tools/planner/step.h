// A roofline model of one step. Each operation takes the longer of its compute time and its memory
// time, and the operations run one after another.
#pragma once

#include <array>
#include <string_view>

#include "tools/planner/unit.h"

namespace tandem::planner {

enum class Bound { kCompute, kMemoryBandwidth, kNetwork, kKvMemory, kLatencyTarget };

// Returns the name in the report, such as "memory bandwidth".
std::string_view BoundName(Bound bound);

// The work of one data-parallel replica in a step, in tokens.
struct StepWork {
  double tokens = 0;
  // The tokens that go through the LM head.
  double sampled = 0;
  // The context length that each token attends to.
  double context = 0;
  // The tokens whose KV is read, and those whose KV is transferred between the pools meanwhile.
  double read = 0;
  double transferred = 0;
  // Context parallelism: the tokens whose KV it sends to the relay ranks, and gets from them.
  double context_sent = 0;
  double context_received = 0;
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

// The time of one rank's device, without any waiting. Only `compute` and `memory` are set in the
// results.
class RankCosts {
 public:
  explicit RankCosts(const Unit& unit);

  // Everything but the routed experts, for the rank's own tokens in that many micro-batches.
  StepTime Own(const StepWork& work, int micro_batches) const;
  // The rank's routed experts, if it gets as many tokens as each rank would with evenly loaded
  // experts and `tokens` tokens on every rank.
  StepTime Experts(double tokens) const;

  // The number of layers in which the ranks communicate.
  int exchanges() const { return exchanges_; }

 private:
  // The seconds of some GEMMs in all layers.
  struct Gemms {
    // `copies` is how often the weights are read.
    void AddTo(StepTime& time, double tokens, double copies) const;

    double compute_per_token = 0;
    double memory_per_token = 0;
    double weights = 0;
  };

  std::array<Gemms, 3> dense_;
  Gemms lm_head_;
  Gemms expert_;
  // Seconds for one query and one position, and to expand and to read one position's KV.
  double pair_ = 0;
  double expansion_ = 0;
  double kv_read_ = 0;
  int exchanges_ = 0;
  int micro_batches_ = 1;
  int slots_ = 0;
  int top_k_ = 0;
  // The logarithm of the chance that an expert gets none of one token from each rank.
  double log_unused_ = 0;
};

// Completes `time`, which has the device's times, with the links' times. The arguments are the
// seconds of the all-to-alls, of the KV transfers between the pools, and of context parallelism.
StepTime WithLinks(const Unit& unit, StepTime time, double communication, double transfer,
                   double fetch);

// The step of a unit whose replicas all have the same work. unit_step.h times unequal work.
StepTime TimeStep(const Unit& unit, const StepWork& work);

}  // namespace tandem::planner
