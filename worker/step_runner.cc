#include "worker/step_runner.h"

#include <algorithm>
#include <utility>

#include "base/progress.h"
#include "worker/token_report.h"

namespace tandem::worker {

StepRunner::StepRunner(const ServiceContext& context, Service& service)
    : context_(context),
      service_(service),
      drafter_(context.engine.drafter()),
      asynchronous_(context.engine.info().asynchronous) {}

bool StepRunner::Prepare() {
  service_.Schedule(next_->batch, in_flight() && !in_flight_->batch.empty());
  return BuildInput();
}

absl::StatusOr<bool> StepRunner::PrepareWithUnit() {
  RETURN_IF_ERROR(service_.ScheduleWithUnit(next_->batch));
  return BuildInput();
}

bool StepRunner::BuildInput() {
  Batch& batch = next_->batch;
  next_->speculates = drafter_ != nullptr &&
                      (context_.options.mtp.has_value() || speculation_.ShouldDraft(batch.size()));
  input_ = batch.Build(next_->speculates);
  if (batch.has_prefill()) {
    input_.on_cache_written = [this, &batch](int group) { service_.OnCacheWritten(batch, group); };
  }
  return !batch.empty();
}

// This is the one rule for overlap: a step stays in flight unless the host must see its tokens to
// schedule the next step. The drafter is given the accepted tokens, and a mask follows from the
// last token.
bool StepRunner::NeedsResults() const {
  if (!asynchronous_ || drafter_ != nullptr) return true;
  return std::ranges::any_of(next_->batch.entries(), [](const BatchEntry& entry) {
    const Request& request = *entry.request;
    const bool feeds_next_step =
        entry.samples() && request.has_decode_phase && entry.end() < request.final_length;
    return feeds_next_step && request.sequence.has_grammar() && !request.sequence.masks_during_step;
  });
}

absl::Status StepRunner::Launch(const engine::StepMetadata& unit, bool needs_results) {
  Step& step = *next_;
  if (!in_flight()) step_time_ = {};
  // From here on requests may end, starting with those that the step before has finished.
  if (asynchronous_) step.batch.RetainRequests();
  // A launch that waits for the device would hold the first tokens of the step in flight back for a
  // whole step. Chunks of prompts depend on none of that step's results.
  if (unit.max_rank_tokens > context_.engine.info().max_tokens_without_waits &&
      std::ranges::all_of(step.batch.entries(), &BatchEntry::is_prefill)) {
    RETURN_IF_ERROR(Flush());
  }
  if (step.batch.awaits_masks()) ComputeMasksDuringStep(step.batch);
  ASSIGN_OR_RETURN(step.handle, context_.engine.Launch(input_, unit));
  step.batch.MarkLaunched();
  RETURN_IF_ERROR(Flush());
  if (needs_results) return Finish(step);
  in_flight_ = &step;
  next_ = &steps_[&step == steps_.data() ? 1 : 0];
  return absl::OkStatus();
}

void StepRunner::ComputeMasksDuringStep(Batch& batch) {
  if (!in_flight()) batch.BeginMasks();
  input_.before_sampling = [this, &batch](std::span<engine::SampleRequest> samples) {
    // The masks follow from the tokens of the step in flight. The device goes straight on from that
    // step to this one's forward pass, which is queued by now.
    if (in_flight()) {
      RETURN_IF_ERROR(Flush());
      batch.BeginMasks();
    }
    batch.FinishMasks(samples);
    return absl::OkStatus();
  };
}

absl::Status StepRunner::Flush() {
  return in_flight() ? Finish(*std::exchange(in_flight_, nullptr)) : absl::OkStatus();
}

int StepRunner::ended_in_flight() const {
  if (!in_flight()) return 0;
  return static_cast<int>(std::ranges::count_if(
      in_flight_->batch.entries(), [](const BatchEntry& entry) { return entry.request->ended; }));
}

absl::Status StepRunner::Finish(Step& step) {
  Batch& batch = step.batch;
  ASSIGN_OR_RETURN(auto results, std::exchange(step.handle, nullptr)->Wait());
  NoteProgress();
  batch.Accept(std::move(results));
  // These tokens need not wait for the drafter.
  ReportDecodeTokens(batch);

  int drafted_requests = 0;
  if (drafter_ != nullptr) {
    ASSIGN_OR_RETURN(drafted_requests, batch.Propose(*drafter_));
    const CacheLayout& layout = context_.engine.kv().layout();
    for (int group = layout.target_groups(); group < layout.size(); ++group) {
      if (batch.has_prefill()) service_.OnCacheWritten(batch, group);
    }
  }
  RecordStep(step, drafted_requests > 0);
  service_.OnStepDone(batch);
  batch.Clear();
  return absl::OkStatus();
}

void StepRunner::ReportDecodeTokens(const Batch& batch) {
  TokenReport report;
  for (const BatchEntry& entry : batch.entries()) {
    const Request& request = *entry.request;
    if (request.ended || entry.is_prefill() || entry.lacks_mask) continue;
    if (!entry.has_nan) report.Add(request.id, entry.output, request.sequence.wants_logprobs());
    if (entry.drafts == 0) continue;
    request.id.router->CountDrafts(entry.verified_drafts, entry.accepted_drafts);
    context_.metrics.CountDrafts(entry.verified_drafts, entry.accepted_drafts);
  }
  report.Send();
}

void StepRunner::RecordStep(const Step& step, bool ran_drafter) {
  const double seconds = step_time_.seconds();
  if (asynchronous_) step_time_ = {};
  int sequences = 0;
  int tokens = 0;
  int sampled = 0;
  int accepted = 0;
  for (const BatchEntry& entry : step.batch.entries()) {
    if (entry.request->ended || entry.tokens == 0) continue;
    ++sequences;
    tokens += entry.tokens + entry.drafts;
    sampled += static_cast<int>(entry.output.size());
    accepted += entry.accepted_drafts;
  }
  const engine::ExpertReport experts = context_.engine.TakeExpertReport();
  // The time of a step with prompt chunks says nothing about the cost of speculation.
  if (ran_drafter && !step.batch.has_prefill()) {
    speculation_.Record({sequences, step.speculates, accepted, seconds,
                         /*is_typical=*/experts.overlap_trial_steps == 0});
  }
  context_.metrics.CountStep(sequences, tokens, sampled, seconds);
  context_.metrics.CountExperts(experts);
}

}  // namespace tandem::worker
