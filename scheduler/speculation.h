// Decides whether speculative decoding pays, from the steps that a decode worker has timed.
#pragma once

#include <array>
#include <cstdint>
#include <map>

namespace tandem::scheduler {

// A step with drafts gives more tokens and takes longer. How much longer depends on the machine and
// grows with the batch, so both ways are timed at each batch size. The faster one is used, and now
// and then the other is tried again for a few steps.
class SpeculationPolicy {
 public:
  // Whether a step over this many sequences should draft for the next.
  bool ShouldDraft(int sequences) const;

  struct Step {
    int sequences = 0;
    // Whether it drafted for the next step.
    bool drafted = false;
    // How many drafts it accepted.
    int accepted = 0;
    // The step's time, drafting included.
    double seconds = 0;
    // False if something else made the step slower or faster than its like, as a trial of overlap
    // does. Its time is then not used.
    bool is_typical = true;
  };
  // Call it for every step, in order.
  void Record(const Step& step);

 private:
  // The minimum of the last three times, since an interruption can only make a step longer.
  class Timing {
   public:
    void Add(double seconds);
    bool known() const { return count_ >= kKept; }
    double seconds() const;

   private:
    static constexpr int kKept = 3;
    std::array<double, kKept> recent_{};
    int64_t count_ = 0;
  };

  // Batch sizes within a factor of about 1.4.
  struct SizeClass {
    Timing plain;
    Timing drafting;
    // The number of steps since the period began.
    int phase = 0;
    bool drafted_before_trial = true;
  };

  std::map<int, SizeClass> classes_;
  bool last_drafted_ = true;
  // A moving average of the accepted drafts for each sequence and step.
  double gain_ = 0.85;
};

}  // namespace tandem::scheduler
