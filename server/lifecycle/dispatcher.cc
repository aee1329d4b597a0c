#include "server/lifecycle/dispatcher.h"

#include <algorithm>
#include <utility>

#include "proto/work.h"

namespace tandem::server {

Dispatcher::Dispatcher(const DispatcherOptions& options, Metrics& metrics)
    : options_(options),
      shared_{.registry = WorkerRegistry(options.vocab_size, options.context, options.timeouts),
              .metrics = metrics,
              .vocab_size = options.vocab_size,
              .timeouts = options.timeouts},
      scaler_(options.targets, options.scale_window_seconds) {}

template <typename Event>
void Dispatcher::Apply(Request& request, Event event) {
  const bool was_waiting = !request.running();
  event(request);
  if (was_waiting && (request.running() || request.ended())) --waiting_;
  if (request.ended()) requests_.erase(request.id());
}

template <typename Event>
void Dispatcher::ApplyToAttempt(uint64_t attempt, Event event) {
  const auto found = shared_.attempts.find(attempt);
  if (found != shared_.attempts.end()) Apply(*found->second, event);
}

template <typename Event>
void Dispatcher::ApplyToAll(Event event) {
  for (auto next = requests_.begin(); next != requests_.end();) Apply((next++)->second, event);
}

void Dispatcher::Submit(RequestId id, Generation generation, Time now) {
  shared_.now = now;
  // The length is checked first, so that a request which can never run is not told to retry.
  absl::Status status = generation.FitTo(shared_.registry.Context());
  if (status.ok() && waiting_ >= options_.max_queue) {
    status = ResourceExhausted("the queue is full: {} requests are waiting", waiting_);
  }
  const auto [entry, is_new] = requests_.try_emplace(id, id, std::move(generation), shared_);
  TANDEM_CHECK(is_new);
  ++waiting_;
  Apply(entry->second,
        [&](Request& request) { status.ok() ? request.Place() : request.Fail(status); });
}

void Dispatcher::Cancel(RequestId id, Time now) {
  shared_.now = now;
  const auto found = requests_.find(id);
  if (found == requests_.end()) return;
  Apply(found->second,
        [](Request& request) { request.Fail(absl::CancelledError("the client hung up")); });
}

std::optional<Placement> Dispatcher::PlacePrefill(cluster::Prefill message, const Demand& demand,
                                                  const PrefixMatch& match, Time now) {
  shared_.now = now;
  std::optional<Placement> placement;
  ApplyToAttempt(message.attempt(), [&](Request& request) {
    placement = request.PlacePrefill(std::move(message), demand, match);
  });
  return placement;
}

absl::Status Dispatcher::Join(WorkerKey key, const cluster::Hello& hello, Time now) {
  shared_.now = now;
  const absl::Status status = shared_.registry.Add(key, hello, now);
  if (absl::IsFailedPrecondition(status)) {
    effects().log.push_back(fmt::format("{} is refused: {}", hello.worker_id(), Message(status)));
  }
  RETURN_IF_ERROR(status);
  shared_.metrics.AddWorker(hello);
  effects().log.push_back(fmt::format("{} joined", hello.worker_id()));
  effects().Send(key).mutable_welcome()->set_router_id(options_.router_id);
  if (options_.vocabulary.lengths_size() > 0) {
    *effects().Send(key).mutable_vocabulary() = options_.vocabulary;
  }
  // Requests that wait for pages may do better on the new worker. All of them leave their queues
  // before any is placed again, so that the loads are accurate and their order is kept.
  if (hello.pool() == cluster::POOL_DECODE) {
    ApplyToAll([](Request& request) { request.CancelReservation(); });
  }
  ApplyToAll([](Request& request) { request.Place(); });
  return absl::OkStatus();
}

void Dispatcher::Receive(WorkerKey key, const cluster::WorkerMessage& message, Time now) {
  shared_.now = now;
  Worker* worker = shared_.registry.Find(key);
  if (worker == nullptr) return;
  worker->last_heard = now;
  switch (message.kind_case()) {
    case cluster::WorkerMessage::kHeartbeat:
      return OnHeartbeat(*worker, message.heartbeat());
    case cluster::WorkerMessage::kDraining:
      return MarkDraining(*worker);
    case cluster::WorkerMessage::kReserved:
      return ApplyToAttempt(message.reserved().attempt(), [&](Request& request) {
        request.OnReserved(key, message.reserved().target());
      });
    case cluster::WorkerMessage::kTokens:
      for (const cluster::Tokens::Output& output : message.tokens().outputs()) {
        ApplyToAttempt(output.attempt(), [&](Request& request) { request.OnOutput(key, output); });
      }
      return;
    case cluster::WorkerMessage::kDone:
      return ApplyToAttempt(message.done().attempt(),
                            [&](Request& request) { request.OnDone(key); });
    case cluster::WorkerMessage::kFailed:
      return ApplyToAttempt(message.failed().attempt(),
                            [&](Request& request) { request.OnFailed(key, message.failed()); });
    default:
      return;
  }
}

void Dispatcher::OnHeartbeat(Worker& worker, const cluster::Heartbeat& heartbeat) {
  worker.kv_pages_used = std::clamp(heartbeat.kv_pages_used(), 0, worker.kv_pages_total());
  if (const auto& pages = heartbeat.rank_kv_pages_used(); pages.size() == worker.hello.ranks()) {
    worker.rank_kv_pages_used.assign(pages.begin(), pages.end());
  }
  worker.expert_imbalance = std::max(1.0, heartbeat.expert_imbalance());
  for (const cluster::Transfer& transfer : heartbeat.transfers()) {
    shared_.metrics.CountTransfer(transfer.link(), transfer.bytes(), transfer.seconds());
  }
  shared_.metrics.CountDrafts(heartbeat.mtp_draft_tokens(), heartbeat.mtp_accepted_tokens());
  CountWork(worker, heartbeat);
  worker.heartbeat = heartbeat;
}

void Dispatcher::CountWork(const Worker& worker, const cluster::Heartbeat& heartbeat) {
  const cluster::Hello& hello = worker.hello;
  shared_.metrics.CountTime(hello, heartbeat, shared_.now);
  const double seconds = heartbeat.uptime_seconds() - worker.heartbeat.uptime_seconds();
  // The first heartbeat only sets the baseline: other routers have counted the work before it.
  if (!worker.heartbeat.has_work() || seconds <= 0) return;
  cluster::Work work = heartbeat.work();
  cluster::Add(work, worker.heartbeat.work(), -1);
  scaler_.Add(hello.pool(), work);
  shared_.metrics.CountWork(hello, work, std::min(heartbeat.share_seconds() / seconds, 1.0));
}

void Dispatcher::MarkDraining(Worker& worker) {
  if (std::exchange(worker.draining, true)) return;
  effects().log.push_back(fmt::format("{} is draining", worker.hello.worker_id()));
}

void Dispatcher::Leave(WorkerKey key, Time now) {
  shared_.now = now;
  Remove(key, "left");
}

void Dispatcher::Remove(WorkerKey key, std::string_view how) {
  const Worker* worker = shared_.registry.Find(key);
  if (worker == nullptr) return;
  const std::string reason = fmt::format("{} {}", worker->hello.worker_id(), how);
  effects().log.push_back(reason);
  shared_.metrics.RemoveWorker(worker->hello);
  shared_.registry.Remove(key);
  ApplyToAll([&](Request& request) { request.OnWorkerLost(key, reason); });
}

absl::Status Dispatcher::Drain(std::string_view worker_id) {
  const std::optional<WorkerKey> key = shared_.registry.FindById(worker_id);
  if (!key) return NotFound("there is no worker \"{}\"", worker_id);
  MarkDraining(*shared_.registry.Find(*key));
  effects().Send(*key).mutable_drain();
  return absl::OkStatus();
}

void Dispatcher::FailAll(const absl::Status& error, Time now) {
  shared_.now = now;
  ApplyToAll([&](Request& request) { request.Fail(error); });
}

void Dispatcher::Tick(Time now) {
  shared_.now = now;
  std::vector<WorkerKey> silent;
  for (const auto& [key, worker] : shared_.registry.workers()) {
    if (now - worker.last_heard >= options_.timeouts.worker_heartbeat) silent.push_back(key);
  }
  // Workers that fell silent together must not be given each other's requests.
  for (const WorkerKey key : silent) shared_.registry.Find(key)->draining = true;
  for (const WorkerKey key : silent) {
    effects().evicted.push_back(key);
    Remove(key,
           fmt::format("was silent for {:g} s", InSeconds(options_.timeouts.worker_heartbeat)));
  }
  ApplyToAll([](Request& request) { request.Place(); });
  scaler_.Tick(shared_.registry, now);
}

}  // namespace tandem::server
