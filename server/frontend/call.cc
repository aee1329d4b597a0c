#include "server/frontend/call.h"

#include <spdlog/spdlog.h>

#include <ctime>
#include <utility>

#include "server/api/validation.h"
#include "server/lifecycle/cluster.h"

namespace tandem::server {

Call::Shared::Shared(uint64_t serial, std::string id, Metrics& metrics, std::function<void()> wake,
                     std::unique_ptr<ReplyBudget::Share> share)
    : serial(serial),
      id(std::move(id)),
      created(static_cast<uint32_t>(std::time(nullptr))),
      outputs(metrics, arrival, std::move(wake), std::move(share)) {}

RequestId Call::Shared::IdOf(int choice) const { return RequestId{serial * kMaxChoices + choice}; }

Call::Call(std::shared_ptr<Shared> shared, Cluster& cluster, std::atomic<int>& open_calls)
    : shared_(std::move(shared)), cluster_(cluster), open_calls_(open_calls) {
  ++open_calls_;
}

Call::~Call() {
  shared_->outputs.Close();
  preparation_.reset();
  if (outcome_ != absl::StatusCode::kOk) {
    for (int choice = 0; choice < shared_->choices; ++choice) {
      cluster_.Cancel(shared_->IdOf(choice));
    }
  }
  // An error's message may quote the request, so only its code is logged.
  spdlog::info("request {} ended: {}, {} + {} tokens, {:.3f} s", id(),
               absl::StatusCodeToString(outcome_), shared_->outputs.prompt_tokens(),
               shared_->outputs.usage().completion_tokens,
               InSeconds(Clock::now() - shared_->arrival));
  --open_calls_;
}

std::optional<absl::Status> Call::Admission() {
  if (!shared_->decided) return std::nullopt;
  if (!shared_->admission.ok()) outcome_ = shared_->admission.code();
  return shared_->admission;
}

std::string Call::Fingerprint() const { return cluster_.Fingerprint(); }

std::optional<Event> Call::Next() {
  std::optional<Event> event = shared_->outputs.Next();
  if (!event) return event;
  if (std::holds_alternative<ResponseEnd>(*event)) outcome_ = absl::StatusCode::kOk;
  if (const auto* error = std::get_if<ResponseError>(&*event)) outcome_ = error->status.code();
  return event;
}

}  // namespace tandem::server
