#include "server/lifecycle/dispatcher.h"

#include <algorithm>
#include <utility>

#include "proto/work.h"

namespace tandem::server {
namespace {

// A worker that no other can stand in for also serves the calls that come this long after its drain
// began. When all processes are told to stop at once, the router may be the last to hear.
constexpr std::chrono::seconds kDrainGrace{1};

// One pause of the router uses up at most a quarter of a timeout. The lower bound is two ticks.
AwakeClock::Duration LongestGap(const Timeouts& timeouts) {
  const Timeouts::Duration shortest =
      std::min({timeouts.worker_heartbeat, timeouts.empty_pool, timeouts.circuit_breaker});
  return std::max(shortest / 4, Timeouts::Duration(200));
}

}  // namespace

Dispatcher::Dispatcher(const DispatcherOptions& options, Metrics& metrics)
    : options_(options),
      shared_{.registry = WorkerRegistry(options.vocab_size, options.context, options.timeouts,
                                         options.identity),
              .metrics = metrics,
              .vocab_size = options.vocab_size,
              .timeouts = options.timeouts},
      clock_(LongestGap(options.timeouts)),
      scaler_(options.targets, options.scale_window_seconds) {}

void Dispatcher::SetTime(Time now) {
  const AwakeClock::Duration gap = clock_.Advance(now);
  shared_.real_time = now;
  shared_.now = clock_.now();
  // After a long pause the workers may have dropped this router. Even a short one can put the signs
  // of one fault more than kFaultWindow apart.
  constexpr std::chrono::milliseconds kShortPause{600};
  if (gap >= std::min(options_.timeouts.router_heartbeat / 2, kShortPause))
    shared_.resumed = shared_.now;
}

template <typename Event>
void Dispatcher::Apply(Request& request, Event event) {
  const bool was_queued = !request.has_token();
  event(request);
  if (was_queued && (request.has_token() || request.ended())) --queued_;
  if (request.ended()) requests_.erase(request.id());
}

template <typename Event>
void Dispatcher::ApplyToAttempt(WorkerKey from, uint64_t attempt, Event event) {
  const auto found = shared_.attempts.find(attempt);
  if (found == shared_.attempts.end() || !found->second->IsCurrent(from, attempt)) return;
  Apply(*found->second, event);
}

template <typename Event>
void Dispatcher::ApplyToAll(Event event) {
  for (auto next = requests_.begin(); next != requests_.end();) Apply((next++)->second, event);
}

int Dispatcher::running() const {
  const auto is_running = [](const auto& entry) { return entry.second.running(); };
  return static_cast<int>(std::ranges::count_if(requests_, is_running));
}

AdmissionId Dispatcher::BeginAdmission() {
  return *admitting_.insert(admitting_.end(), AdmissionId{++admissions_});
}

void Dispatcher::Submit(RequestId id, Generation generation, Time now,
                        std::optional<AdmissionId> call) {
  SetTime(now);
  // The length is checked first, so that a request which can never run is not told to retry.
  absl::Status status = generation.FitTo(shared_.registry.Context());
  if (status.ok() && queued_ >= options_.max_queue) {
    status = ResourceExhausted("the queue is full: {} requests are waiting", queued_);
  }
  if (!call) call = AdmissionId{++admissions_};
  const auto [entry, is_new] = requests_.try_emplace(id, id, *call, std::move(generation), shared_);
  TANDEM_CHECK(is_new);
  ++queued_;
  Apply(entry->second,
        [&](Request& request) { status.ok() ? request.Place() : request.Fail(status); });
}

void Dispatcher::Cancel(RequestId id, Time now) {
  SetTime(now);
  const auto found = requests_.find(id);
  if (found == requests_.end()) return;
  Apply(found->second,
        [](Request& request) { request.Fail(absl::CancelledError("the client hung up")); });
}

std::optional<Placement> Dispatcher::PlacePrefill(cluster::Prefill message, const Demand& demand,
                                                  const PrefixMatch& match, Time now) {
  SetTime(now);
  const auto found = shared_.attempts.find(message.attempt());
  if (found == shared_.attempts.end()) return std::nullopt;
  std::optional<Placement> placement;
  Apply(*found->second, [&](Request& request) {
    placement = request.PlacePrefill(std::move(message), demand, match);
  });
  return placement;
}

absl::Status Dispatcher::Join(WorkerKey key, const cluster::Hello& hello, Time now) {
  SetTime(now);
  const absl::Status status = shared_.registry.Add(key, hello, shared_.now);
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
  // Requests that queue in its pool may do better on the new worker. All of them leave their queues
  // before any is placed again, so that the loads are accurate and their order is kept.
  ApplyToAll([&](Request& request) { request.LeaveQueue(hello.pool()); });
  ApplyToAll([](Request& request) {
    request.ExtendToContext();
    request.Place();
  });
  return absl::OkStatus();
}

void Dispatcher::Receive(WorkerKey key, const cluster::WorkerMessage& message, Time now) {
  SetTime(now);
  Worker* worker = shared_.registry.Find(key);
  if (worker == nullptr) return;
  worker->last_heard = shared_.now;
  switch (message.kind_case()) {
    case cluster::WorkerMessage::kHeartbeat:
      return OnHeartbeat(*worker, message.heartbeat());
    case cluster::WorkerMessage::kDraining:
      MarkDraining(*worker);
      if (!message.draining().released()) return;
      worker->serves_up_to = AdmissionId::kNone;
      return ApplyToAll([&](Request& request) { request.OnWorkerExiting(key); });
    case cluster::WorkerMessage::kComputing:
      return ApplyToAttempt(key, message.computing().attempt(),
                            [&](Request& request) { request.OnComputing(key); });
    case cluster::WorkerMessage::kReserved:
      return ApplyToAttempt(key, message.reserved().attempt(), [&](Request& request) {
        request.OnReserved(key, message.reserved().target());
      });
    case cluster::WorkerMessage::kTokens:
      for (const cluster::Tokens::Output& output : message.tokens().outputs()) {
        ApplyToAttempt(key, output.attempt(),
                       [&](Request& request) { request.OnOutput(key, output); });
      }
      return;
    case cluster::WorkerMessage::kDone:
      return ApplyToAttempt(key, message.done().attempt(),
                            [&](Request& request) { request.OnDone(key); });
    case cluster::WorkerMessage::kFailed:
      return ApplyToAttempt(key, message.failed().attempt(),
                            [&](Request& request) { request.OnFailed(key, message.failed()); });
    default:
      return;
  }
}

void Dispatcher::OnHeartbeat(Worker& worker, const cluster::Heartbeat& heartbeat) {
  worker.kv_pages_used = std::clamp(heartbeat.kv_pages_used(), 0, worker.kv_pages_total());
  worker.load.OnHeartbeat(heartbeat);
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
  worker.drain_began = shared_.now;
  worker.serves_up_to = AdmissionId::kEverySoFar;
}

// Each draining worker serves only the calls up to some number, so its drain ends under any load.
void Dispatcher::ReleaseDrainedWorkers() {
  for (const auto& [key, entry] : shared_.registry.workers()) {
    if (!entry.draining || entry.released()) continue;
    Worker& worker = *shared_.registry.Find(key);
    if (worker.serves_up_to == AdmissionId::kEverySoFar && accepting_ &&
        shared_.now - worker.drain_began >= kDrainGrace) {
      worker.serves_up_to = AdmissionId{admissions_};
    }
    if (!worker.released() && IsNeeded(key, worker)) continue;
    worker.serves_up_to = AdmissionId::kNone;
    effects().Send(key).mutable_release();
  }
}

bool Dispatcher::IsNeeded(WorkerKey key, const Worker& worker) const {
  const int others = shared_.registry.LargestContext(worker.hello.pool());
  const bool more_may_come = (accepting_ && worker.serves_up_to == AdmissionId::kEverySoFar) ||
                             (!admitting_.empty() && worker.Takes(*admitting_.begin()));
  if (more_may_come && others < std::min(worker.context(), options_.context)) return true;
  return std::ranges::any_of(
      requests_, [&](const auto& entry) { return entry.second.MayNeed(key, worker, others); });
}

void Dispatcher::StopAccepting(Time now) {
  SetTime(now);
  accepting_ = false;
  for (const auto& [key, worker] : shared_.registry.workers()) {
    if (worker.draining && !worker.released()) {
      shared_.registry.Find(key)->serves_up_to = AdmissionId::kEverySoFar;
    }
  }
}

void Dispatcher::Leave(WorkerKey key, Time now) {
  SetTime(now);
  Remove(key, "left");
}

void Dispatcher::Remove(WorkerKey key, std::string_view how) {
  const Worker* worker = shared_.registry.Find(key);
  if (worker == nullptr) return;
  const std::string reason = fmt::format("{} {}", worker->hello.worker_id(), how);
  effects().log.push_back(reason);
  shared_.metrics.RemoveWorker(worker->hello);
  const TryCounter::LostWorker lost{worker->incarnation, worker->last_heard};
  shared_.registry.Remove(key);
  ApplyToAll([&](Request& request) { request.OnWorkerLost(key, lost, reason); });
}

absl::Status Dispatcher::Drain(std::string_view worker_id) {
  const std::optional<WorkerKey> key = shared_.registry.FindById(worker_id);
  if (!key) return NotFound("there is no worker \"{}\"", worker_id);
  MarkDraining(*shared_.registry.Find(*key));
  effects().Send(*key).mutable_drain();
  return absl::OkStatus();
}

void Dispatcher::FailAll(const absl::Status& error, Time now) {
  SetTime(now);
  ApplyToAll([&](Request& request) { request.Fail(error); });
}

void Dispatcher::Tick(Time now) {
  SetTime(now);
  EvictSilentWorkers();
  shared_.registry.Tick(shared_.now);
  ApplyToAll([](Request& request) { request.Tick(); });
  ReleaseDrainedWorkers();
  scaler_.Tick(shared_.registry, now);
}

void Dispatcher::EvictSilentWorkers() {
  std::vector<WorkerKey> silent;
  for (const auto& [key, worker] : shared_.registry.workers()) {
    if (shared_.now - worker.last_heard >= options_.timeouts.worker_heartbeat) {
      silent.push_back(key);
    }
  }
  // Workers that fell silent together must not be given each other's requests.
  for (const WorkerKey key : silent) {
    Worker& worker = *shared_.registry.Find(key);
    worker.draining = true;
    worker.serves_up_to = AdmissionId::kNone;
  }
  for (const WorkerKey key : silent) {
    effects().evicted.push_back(key);
    Remove(key,
           fmt::format("was silent for {:g} s", InSeconds(options_.timeouts.worker_heartbeat)));
  }
}

}  // namespace tandem::server
