#pragma once

#include <deque>
#include <optional>

#include "base/stopwatch.h"
#include "engine/step.h"
#include "scheduler/overlap_policy.h"

namespace tandem::engine {

// Chooses the micro-batches of a unit's steps for --overlap auto, and times its decode steps.
//
// A rank never acts on its own clock. It offers its latest time in the next step's metadata, and
// learns only from the merged metadata. So all ranks make the same choice, with no further message.
class OverlapChooser {
 public:
  explicit OverlapChooser(int ranks) : ranks_(ranks) {}

  // This rank's value for StepMetadata::last_timed.
  const TimedStep& last_timed() const { return last_timed_; }

  // Call one of these when a step or a drafter's proposal is about to be queued, and Finish when
  // the oldest of them is done. Proposals are never split, so they are not timed.
  scheduler::OverlapPolicy::Choice BeginStep(const StepMetadata& unit);
  void BeginUntimed();
  void Finish();

 private:
  const int ranks_;
  scheduler::OverlapPolicy policy_;
  // The number of the last step that was begun, and of the last that the policy has recorded.
  int64_t last_begun_ = 0;
  int64_t last_recorded_ = 0;
  // Oldest first. Those that are not timed are unset.
  std::deque<std::optional<TimedStep>> in_flight_;
  // Runs from the oldest step's launch, or from the end of the step before it if that is later.
  Stopwatch oldest_time_;
  TimedStep last_timed_;
};

}  // namespace tandem::engine
