#include "engine/pending_step.h"

namespace tandem::engine {

PendingStep::~PendingStep() { (end_ ? Finish() : stream_.Synchronize()).IgnoreError(); }

void PendingStep::Submit() {
  if (unit_ != nullptr) unit_->EndStep();
  end_ = stream_.Record();
  // Writing a trace is a collective, and ranks need not wait for their steps at the same point.
  if (unit_ != nullptr && unit_->tracing()) Finish().IgnoreError();
}

const absl::Status& PendingStep::Finish() {
  if (!outcome_) {
    outcome_ = stream_.Wait(*end_);
    if (outcome_->ok() && unit_ != nullptr) outcome_ = unit_->CollectStep();
    if (outcome_->ok() && context_ != nullptr) outcome_ = context_->status();
  }
  return *outcome_;
}

absl::StatusOr<std::vector<Sampled>> PendingStep::Wait() {
  RETURN_IF_ERROR(Finish());
  if (order_.empty()) return std::move(results_);
  std::vector<Sampled> ordered(results_.size());
  for (size_t i = 0; i < order_.size(); ++i) ordered[order_[i]] = std::move(results_[i]);
  return ordered;
}

}  // namespace tandem::engine
