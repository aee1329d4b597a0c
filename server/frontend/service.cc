#include "server/frontend/service.h"

#include <algorithm>
#include <utility>

#include "server/api/validation.h"
#include "server/frontend/input_processor.h"
#include "server/frontend/prompt.h"

namespace tandem::server {
namespace {

constexpr size_t kMaxReplyBytes = size_t{512} << 20;

// One client's heavy jobs may have a thread for each core. FairPool keeps two more from them.
int PreparingThreads() { return std::clamp<int>(std::thread::hardware_concurrency(), 4, 16) + 2; }

}  // namespace

Service::Service(ServedModel model, std::string router_id, Cluster& cluster, Metrics& metrics)
    : model_(std::move(model)),
      router_id_(std::move(router_id)),
      cluster_(cluster),
      metrics_(metrics),
      replies_(kMaxReplyBytes),
      preparers_({.threads = PreparingThreads()}) {}

std::unique_ptr<Call> Service::Generate(std::string_view id_prefix, size_t bytes, Reader read,
                                        Requester requester) {
  const uint64_t serial = ++last_id_;
  // The call owns its share, so the share is made first, and learns of the call afterwards.
  const auto owner = std::make_shared<std::weak_ptr<Call::Shared>>();
  auto share = NewShare([owner, abort = std::move(requester.abort)](const absl::Status& reason) {
    const std::shared_ptr<Call::Shared> call = owner->lock();
    if (call && !call->outputs.Discard(reason)) abort(reason);
  });
  const auto shared =
      std::make_shared<Call::Shared>(serial, fmt::format("{}-{}-{}", id_prefix, router_id_, serial),
                                     metrics_, std::move(requester.wake), std::move(share));
  *owner = shared;
  auto call = std::make_unique<Call>(shared, cluster_, open_calls_);

  // This is taken after the call has been counted, so a drain either waits for it or refuses it.
  // The job keeps it, and with it the draining workers, until the choices have been submitted.
  const std::shared_ptr<const Cluster::Admission> admission = cluster_.Accept();
  FairPool::Job job{.client = requester.name(), .bytes = bytes};
  job.work = [this, read = std::move(read), cache_owner = requester.cache_owner, admission,
              shared](const std::stop_token& stop) {
    return Submit(read, cache_owner, *admission, shared, stop);
  };
  job.done = [this, shared](const absl::Status& submitted) {
    Decide(*shared, submitted);
    shared->outputs.Wake();
  };
  absl::StatusOr<FairPool::Ticket> ticket =
      admission ? Post(std::move(job)) : Cluster::ShuttingDown();
  if (ticket.ok()) {
    call->SetPreparation(*std::move(ticket));
  } else {
    Decide(*shared, ticket.status());
  }
  return call;
}

void Service::Decide(Call::Shared& call, const absl::Status& submitted) {
  if (!submitted.ok()) metrics_.CountRequest(submitted, Clock::now() - call.arrival);
  // The life cycle refuses a choice by giving it an error before Cluster::Submit returns.
  call.admission = submitted.ok() ? call.outputs.error() : submitted;
  call.decided = true;
}

absl::StatusOr<GenerateRequest> Service::ReadAndValidate(const Reader& read) const {
  GenerateRequest request;
  const absl::Status status = read(request);
  RETURN_IF_ERROR(model_.CheckName(request.model));
  RETURN_IF_ERROR(status);
  RETURN_IF_ERROR(Validate(request, model_.vocab_size));
  return request;
}

absl::Status Service::Submit(const Reader& read, const std::string& cache_owner,
                             const Cluster::Admission& admission,
                             const std::shared_ptr<Call::Shared>& call,
                             const std::stop_token& stop) {
  ASSIGN_OR_RETURN(GenerateRequest request, ReadAndValidate(read));
  request.cache_owner = cache_owner;
  call->options = {.stream = request.stream,
                   .include_usage = request.include_usage,
                   .usage_in_every_chunk = request.usage_in_every_chunk,
                   .logprobs = request.sampling.logprobs};
  absl::StatusOr<PreparedRequest> result =
      PrepareRequest(std::move(request), model_, cluster_.Context(), call->id, stop);
  if (call->outputs.closed()) return absl::CancelledError("the client hung up");
  ASSIGN_OR_RETURN(PreparedRequest prepared, std::move(result));
  const int choices = static_cast<int>(prepared.generations.size());
  RETURN_IF_ERROR(cluster_.CheckRoom(choices));
  call->outputs.Start(std::move(prepared.prompts), call->options.stream);
  call->choices = choices;
  for (int choice = 0; choice < choices; ++choice) {
    cluster_.Submit(call->IdOf(choice), std::move(prepared.generations[choice]),
                    {call, &call->outputs}, choice, &admission);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::vector<Token>>> Service::Tokenize(
    const Reader& read, const std::stop_token& stop) const {
  ASSIGN_OR_RETURN(GenerateRequest request, ReadAndValidate(read));
  ASSIGN_OR_RETURN(std::vector<TokenizedPrompt> prompts,
                   TokenizePrompts(request, model_, /*context=*/std::nullopt, stop));
  std::vector<std::vector<Token>> tokens;
  tokens.reserve(prompts.size());
  for (TokenizedPrompt& prompt : prompts) tokens.push_back(std::move(prompt.tokens));
  return tokens;
}

std::unique_ptr<ReplyBudget::Share> Service::NewShare(
    std::function<void(const absl::Status&)> evict) {
  // A reply is evicted while another grows, under that one's locks.
  return std::make_unique<ReplyBudget::Share>(
      replies_, [this, evict = std::move(evict)](const absl::Status& reason) {
        writer_.Post([evict, reason] { evict(reason); });
      });
}

void Service::Stop() {
  preparers_.Stop();
  writer_.Stop();
}

}  // namespace tandem::server
