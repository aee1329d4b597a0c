// Decides whether a unit's decode steps are split into two micro-batches, from their measured
// times.
#pragma once

#include <array>
#include <map>

namespace tandem::scheduler {

// A split step hides its all-to-alls, but reads the weights twice. Which of the two matters more
// depends on the devices, the network and the size of the step. So at each size the policy keeps to
// the faster way, and now and then runs a trial of the other. The more a trial loses, the longer it
// is until the next, so that trials take at most 1% of the time once the loss is known.
//
// It reads no clock and draws no random number: policies that record the same steps make the same
// choices. `tokens` counts the tokens of all ranks, drafts included.
class OverlapPolicy {
 public:
  struct Choice {
    // 1 or 2.
    int micro_batches = 1;
    // Whether this is the way that is believed to be slower.
    bool is_trial = false;
  };
  Choice Choose(int tokens) const;

  // Call it for the steps in order. It may lag a few steps behind Choose, and may leave steps out.
  void Record(int tokens, int micro_batches, double seconds);

 private:
  // The usual way is timed both before and after a trial, so that a steady drift in the batch or in
  // its contexts cancels out.
  enum Phase { kBeforeTrial, kTrial, kAfterTrial, kRest };

  // Steps whose sizes are within a factor of about 1.4.
  struct SizeClass {
    Choice choice() const;
    // Takes in the times of a trial, and plans the next.
    void Conclude();

    bool split = false;
    // A moving average of ln(a split step's time / an unsplit step's time).
    double log_ratio = 0;
    Phase phase = kBeforeTrial;
    // The steps that have been recorded in this phase.
    int steps = 0;
    int rest_steps = 0;
    // The shortest step of each timed phase. An interruption can only make a step longer, and so
    // can the capture of a GPU's graph.
    std::array<double, kRest> seconds{};
  };

  std::map<int, SizeClass> classes_;
};

}  // namespace tandem::scheduler
