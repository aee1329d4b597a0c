#include "worker/unit/step_barrier.h"

namespace tandem::worker {

absl::StatusOr<StepBarrier::State> StepBarrier::Sync(const State& own, Outbox* leader) {
  if (group_ == nullptr) return own;
  if (woken_for_ <= rounds_) {
    if (leader == nullptr || (!own.has_batch && own.drained == told_drained_)) return State();
    cluster::WorkerMessage message;
    message.mutable_wake()->set_round(rounds_ + 1);
    leader->Send(std::move(message));
  }
  ASSIGN_OR_RETURN(const State unit, Merge(group_, own));
  ++rounds_;
  told_drained_ = own.drained;
  if (unit.has_batch) OnWake(rounds_ + 1);
  return unit;
}

absl::StatusOr<StepBarrier::State> StepBarrier::Merge(ep::ProcessGroup* group, const State& own) {
  if (group == nullptr) return own;
  ASSIGN_OR_RETURN(const std::vector<State> ranks, ep::AllGather(*group, own));
  State unit{.drained = true};
  for (const State& rank : ranks) {
    unit.has_batch |= rank.has_batch;
    unit.needs_results |= rank.needs_results;
    unit.drained &= rank.drained;
    unit.metadata.Merge(rank.metadata);
  }
  return unit;
}

}  // namespace tandem::worker
