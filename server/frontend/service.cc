#include "server/frontend/service.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "server/api/validation.h"
#include "server/frontend/input_processor.h"
#include "server/frontend/prompt.h"

namespace tandem::server {
namespace {

constexpr size_t kLargeRequestBytes = size_t{1} << 20;
// Bounds the requests that have arrived and wait to be parsed. Small and large ones each get this.
constexpr size_t kMaxBacklogBytes = size_t{128} << 20;

absl::Status WithoutExceptions(const std::function<absl::Status()>& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    // Its text may quote the request, so only the client gets that.
    spdlog::error("a request could not be read: {}", typeid(error).name());
    return Internal("the request could not be read: {}", error.what());
  }
}

}  // namespace

Service::Service(ServedModel model, std::string router_id, Cluster& cluster, Metrics& metrics)
    : model_(std::move(model)),
      router_id_(std::move(router_id)),
      cluster_(cluster),
      metrics_(metrics),
      small_requests_(std::clamp<int>(std::thread::hardware_concurrency(), 4, 16)) {}

std::unique_ptr<Call> Service::Generate(std::string_view id_prefix, size_t bytes, Reader read,
                                        std::function<void()> wake) {
  const uint64_t serial = ++last_id_;
  const auto shared = std::make_shared<Call::Shared>(
      serial, fmt::format("{}-{}-{}", id_prefix, router_id_, serial), metrics_, std::move(wake));
  auto call = std::make_unique<Call>(shared, cluster_, open_calls_);
  // This is read after the call has been counted, so a drain either waits for it or refuses it.
  const bool accepted = cluster_.accepting();
  Post(
      accepted ? bytes : 0,
      [this, accepted, read = std::move(read), shared] {
        return accepted ? Submit(read, shared) : Cluster::ShuttingDown();
      },
      [shared](const absl::Status& status) {
        if (!status.ok()) shared->outputs.Reject(status);
      });
  return call;
}

absl::StatusOr<GenerateRequest> Service::ReadAndValidate(const Reader& read) const {
  GenerateRequest request;
  const absl::Status status = read(request);
  RETURN_IF_ERROR(model_.CheckName(request.model));
  RETURN_IF_ERROR(status);
  RETURN_IF_ERROR(Validate(request, model_.vocab_size));
  return request;
}

absl::Status Service::Submit(const Reader& read, const std::shared_ptr<Call::Shared>& call) {
  if (call->outputs.closed()) return absl::CancelledError("the client hung up");
  ASSIGN_OR_RETURN(GenerateRequest request, ReadAndValidate(read));
  call->options = {.stream = request.stream,
                   .include_usage = request.include_usage,
                   .logprobs = request.sampling.logprobs};
  ASSIGN_OR_RETURN(PreparedRequest prepared,
                   PrepareRequest(std::move(request), model_, cluster_.Context(), call->id));
  const int choices = static_cast<int>(prepared.generations.size());
  RETURN_IF_ERROR(cluster_.CheckRoom(choices));
  call->outputs.Start(std::move(prepared.prompts), call->options.stream);
  call->choices = choices;
  for (int choice = 0; choice < choices; ++choice) {
    cluster_.Submit(call->IdOf(choice), std::move(prepared.generations[choice]),
                    {call, &call->outputs}, choice);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::vector<Token>>> Service::Tokenize(const Reader& read) const {
  ASSIGN_OR_RETURN(GenerateRequest request, ReadAndValidate(read));
  ASSIGN_OR_RETURN(std::vector<TokenizedPrompt> prompts,
                   TokenizePrompts(request, model_, /*context=*/std::nullopt));
  std::vector<std::vector<Token>> tokens;
  tokens.reserve(prompts.size());
  for (TokenizedPrompt& prompt : prompts) tokens.push_back(std::move(prompt.tokens));
  return tokens;
}

void Service::Post(size_t bytes, std::function<absl::Status()> work,
                   std::function<void(absl::Status)> done) {
  std::atomic<size_t>& backlog = bytes < kLargeRequestBytes ? small_backlog_ : large_backlog_;
  if (backlog.fetch_add(bytes) + bytes > kMaxBacklogBytes) {
    backlog -= std::exchange(bytes, 0);
    work = [] {
      return ResourceExhausted("{} MiB of requests already wait to be read",
                               kMaxBacklogBytes >> 20);
    };
  }
  ThreadPool& pool = bytes < kLargeRequestBytes ? small_requests_ : large_requests_;
  pool.Post([&backlog, bytes, work = std::move(work), done = std::move(done)] {
    const absl::Status status = WithoutExceptions(work);
    backlog -= bytes;
    done(status);
  });
}

void Service::Stop() {
  small_requests_.Stop();
  large_requests_.Stop();
}

}  // namespace tandem::server
