#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/step.h"
#include "transport/ep/process_group.h"
#include "worker/outbox.h"

namespace tandem::worker {

// Makes the ranks of a unit step together, and lets them sleep while none has work. Each round of
// the barrier is one all-gather, and in decode the only time that the ranks agree on a step. After
// a round with a step, all ranks enter the next round unasked. Otherwise a rank that has something
// to tell asks the leader to wake the others. Not thread-safe.
class StepBarrier {
 public:
  // One rank's state, or the merger of all ranks' states.
  struct State {
    // Whether any rank has a batch.
    bool has_batch = false;
    // Whether any rank needs the step's results before it can schedule the next step.
    bool needs_results = false;
    // Whether all ranks have drained.
    bool drained = false;
    engine::StepMetadata metadata;
  };

  // `group` is null for a rank that is alone.
  explicit StepBarrier(ep::ProcessGroup* group) : group_(group) {}

  // The leader has asked this rank to enter `round`.
  void OnWake(uint64_t round) { woken_for_ = std::max(woken_for_, round); }

  // Returns the unit's state. If no round is due and this rank has nothing new to tell, it returns
  // an empty state at once. `leader` is null until the rank has joined the leader.
  absl::StatusOr<State> Sync(const State& own, Outbox* leader);

  // One all-gather, which all ranks must call. Without a group, it returns `own`.
  static absl::StatusOr<State> Merge(ep::ProcessGroup* group, const State& own);
  absl::StatusOr<State> Merge(const State& own) const { return Merge(group_, own); }

 private:
  ep::ProcessGroup* group_;
  uint64_t rounds_ = 0;
  uint64_t woken_for_ = 0;
  bool told_drained_ = false;
};

}  // namespace tandem::worker
