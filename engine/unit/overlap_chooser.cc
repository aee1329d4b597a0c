#include "engine/unit/overlap_chooser.h"

#include "scheduler/overlap.h"

namespace tandem::engine {

scheduler::OverlapPolicy::Choice OverlapChooser::BeginStep(const StepMetadata& unit) {
  if (const TimedStep& timed = unit.last_timed; timed.number > last_recorded_) {
    last_recorded_ = timed.number;
    policy_.Record(timed.tokens, timed.micro_batches, timed.seconds);
  }
  BeginUntimed();
  if (unit.has_prefill != 0) return {scheduler::ShouldOverlap(unit.tokens, ranks_) ? 2 : 1};
  // No rank has anything to split.
  if (unit.max_rank_tokens < 2) return {};
  const scheduler::OverlapPolicy::Choice choice = policy_.Choose(unit.tokens);
  in_flight_.back() = TimedStep{
      .number = ++last_begun_, .tokens = unit.tokens, .micro_batches = choice.micro_batches};
  return choice;
}

void OverlapChooser::BeginUntimed() {
  if (in_flight_.empty()) oldest_time_ = {};
  in_flight_.emplace_back();
}

void OverlapChooser::Finish() {
  TANDEM_CHECK(!in_flight_.empty());
  if (const std::optional<TimedStep>& step = in_flight_.front()) {
    last_timed_ = *step;
    last_timed_.seconds = oldest_time_.seconds();
  }
  in_flight_.pop_front();
  oldest_time_ = {};
}

}  // namespace tandem::engine
