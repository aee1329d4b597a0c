#include "worker/outbox.h"

#include <algorithm>
#include <utility>

namespace tandem::worker {
namespace {

// A message with a prompt's log-probabilities can be very large, so its memory is not kept.
bool IsWorthRecycling(const cluster::WorkerMessage& message) {
  return message.has_tokens() &&
         std::ranges::all_of(message.tokens().outputs(),
                             [](const auto& output) { return output.prompt_logprobs().empty(); });
}

}  // namespace

void Outbox::Send(cluster::WorkerMessage message) {
  {
    const std::lock_guard lock(mutex_);
    if (!closed_) messages_.push_back(std::move(message));
  }
  changed_.notify_one();
}

void Outbox::SendDraining(bool released) {
  cluster::WorkerMessage message;
  message.mutable_draining()->set_released(released);
  Send(std::move(message));
}

cluster::WorkerMessage Outbox::NewTokensMessage() {
  const std::lock_guard lock(mutex_);
  return std::exchange(spare_tokens_, {});
}

void Outbox::CountTransfer(cluster::Transfer transfer) {
  const std::lock_guard lock(mutex_);
  *counts_.add_transfers() = std::move(transfer);
}

void Outbox::CountDrafts(int verified, int accepted) {
  const std::lock_guard lock(mutex_);
  counts_.set_mtp_draft_tokens(counts_.mtp_draft_tokens() + verified);
  counts_.set_mtp_accepted_tokens(counts_.mtp_accepted_tokens() + accepted);
}

void Outbox::SendHeartbeat() {
  const std::lock_guard lock(mutex_);
  if (!closed_) messages_.emplace_back().mutable_heartbeat()->Swap(&counts_);
  changed_.notify_one();
}

void Outbox::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_one();
}

bool Outbox::Take(std::chrono::steady_clock::time_point deadline,
                  std::vector<cluster::WorkerMessage>& messages) {
  cluster::WorkerMessage spare;
  if (const auto found = std::ranges::find_if(messages, IsWorthRecycling);
      found != messages.end()) {
    spare.Swap(&*found);
    spare.mutable_tokens()->Clear();
  }
  messages.clear();
  std::unique_lock lock(mutex_);
  if (spare.has_tokens()) spare_tokens_.Swap(&spare);
  changed_.wait_until(lock, deadline, [&] { return closed_ || !messages_.empty(); });
  messages.swap(messages_);
  return !closed_;
}

void AttemptId::SendComputing() const {
  cluster::WorkerMessage message;
  message.mutable_computing()->set_attempt(number);
  router->Send(std::move(message));
}

void AttemptId::SendEnd(const absl::Status& status) const {
  if (!status.ok()) return SendFailed(cluster::Failed::CAUSE_TRANSIENT, Message(status));
  cluster::WorkerMessage message;
  message.mutable_done()->set_attempt(number);
  router->Send(std::move(message));
}

void AttemptId::SendFailed(cluster::Failed::Cause cause, std::string_view message) const {
  cluster::WorkerMessage wrapper;
  cluster::Failed& failed = *wrapper.mutable_failed();
  failed.set_attempt(number);
  failed.set_cause(cause);
  failed.set_message(std::string(message));
  router->Send(std::move(wrapper));
}

}  // namespace tandem::worker
