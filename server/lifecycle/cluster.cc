#include "server/lifecycle/cluster.h"

#include <absl/strings/escaping.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/pause.h"

namespace tandem::server {
namespace {

constexpr std::chrono::milliseconds kTickPeriod{100};
constexpr int kTicksPerHeartbeat = 2;
// Up to this many requests, the thread that reads a step's tokens also writes them to the clients.
constexpr size_t kMaxInlineWrites = 64;

void DescribeWorker(const Worker& worker, v1::WorkerStatus& status) {
  status.set_id(worker.hello.worker_id());
  status.set_pool(PoolName(worker.hello.pool()));
  status.set_state(worker.draining ? "draining" : "ready");
  status.set_pid(worker.hello.pid());
  status.set_ranks(worker.hello.ranks());
  status.set_requests(worker.requests());
  status.set_kv_pages_used(worker.kv_pages_used);
  status.set_kv_pages_total(worker.kv_pages_total());
  *status.mutable_metrics() = worker.hello.metrics();
}

}  // namespace

class Cluster::Admission {
 public:
  // The caller holds the life cycle's lock.
  explicit Admission(Cluster& cluster)
      : cluster_(cluster), id_(cluster.dispatcher_.BeginAdmission()) {}
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;
  ~Admission() {
    const std::lock_guard lock(cluster_.mutex_);
    cluster_.dispatcher_.EndAdmission(id_);
  }

  AdmissionId id() const { return id_; }

 private:
  Cluster& cluster_;
  const AdmissionId id_;
};

Cluster::Cluster(const DispatcherOptions& options, std::string served_name, Metrics& metrics)
    : served_name_(std::move(served_name)),
      max_queue_(options.max_queue),
      health_pools_(options.health_pools),
      metrics_(metrics),
      dispatcher_(options, metrics),
      wakers_(std::clamp<int>(std::thread::hardware_concurrency() / 2, 1, 8),
              ThreadPool::Priority::kBackground),
      ticker_([this](const std::stop_token& stop) { TickUntil(stop); }) {}

Cluster::Pending Cluster::RunLocked(Transition transition) {
  const std::lock_guard lock(mutex_);
  transition(Clock::now());
  Pending pending{.effects = std::exchange(dispatcher_.effects(), {}),
                  .busy = recipients_.size() > kMaxInlineWrites};
  Effects& effects = pending.effects;
  for (auto& [key, message] : effects.messages) {
    if (const auto to = streams_.find(key); to != streams_.end()) {
      to->second->Send(std::move(message));
    }
  }
  for (const WorkerKey key : effects.evicted) streams_.at(key)->Close();
  // Readiness changes only with a join, a loss or a drain. Each of those has a line in the log, so
  // a step's tokens need not pay for this check.
  if (!effects.log.empty()) NotifyWatcherLocked();
  pending.recipients.reserve(effects.outputs.size());
  for (const auto& [id, output] : effects.outputs) {
    pending.recipients.push_back(recipients_.at(id));
    if (output.last()) recipients_.erase(id);
  }
  return pending;
}

void Cluster::CarryOut(Pending pending) {
  Effects& effects = pending.effects;
  DeliverOutputs(pending);
  if (!effects.ended_prefills.empty()) {
    const std::lock_guard lock(index_mutex_);
    for (const PlacementId id : effects.ended_prefills) kv_index_.RemoveInFlight(id);
  }
  for (PrefixLookup& lookup : effects.lookups) RoutePrefill(std::move(lookup));
  for (const std::string& line : effects.log) spdlog::info("{}", absl::Utf8SafeCEscape(line));
}

// A write to a client costs about thirty times as much as handling a token. So a busy router leaves
// the writing to background threads, and keeps reading from its workers: the further the writing
// falls behind, the more tokens each write carries. A first token is always written at once.
void Cluster::DeliverOutputs(Pending& pending) {
  std::vector<RequestId> stopped;
  std::vector<std::shared_ptr<OutputSink>> wake_now, wake_later;
  for (size_t i = 0; i < pending.recipients.size(); ++i) {
    auto& [id, output] = pending.effects.outputs[i];
    auto& [sink, choice] = pending.recipients[i];
    const bool postpone = pending.busy && output.index > 0;
    const OutputSink::Actions actions = sink->Push(choice, std::move(output));
    if (actions.cancel) stopped.push_back(id);
    if (actions.wake) (postpone ? wake_later : wake_now).push_back(std::move(sink));
  }
  if (!stopped.empty()) {
    Run([&](Time now) {
      for (const RequestId id : stopped) dispatcher_.Cancel(id, now);
    });
  }
  if (!wake_later.empty()) {
    for (const std::shared_ptr<OutputSink>& sink : wake_later) sink->Postpone();
    wakers_.Post([sinks = std::move(wake_later)] {
      for (const std::shared_ptr<OutputSink>& sink : sinks) sink->Wake();
    });
  }
  for (const std::shared_ptr<OutputSink>& sink : wake_now) sink->Wake();
}

// The index stays locked from the match until the prompt is in flight, so that of two prompts with
// one prefix, the second always sees where the first went.
void Cluster::RoutePrefill(PrefixLookup lookup) {
  Demand demand = PrefillDemand(lookup.message.sequence(), lookup.needed_context);
  std::unique_lock index_lock(index_mutex_);
  const PrefixMatch match = kv_index_.Match(demand.tags);
  std::optional<Placement> placement;
  Pending pending = RunLocked([&](Time now) {
    placement = dispatcher_.PlacePrefill(std::move(lookup.message), demand, match, now);
  });
  if (placement) kv_index_.AddInFlight(*placement, std::move(demand));
  index_lock.unlock();
  CarryOut(std::move(pending));
}

void Cluster::TickUntil(const std::stop_token& stop) {
  const cluster::WorkerMessage sign_of_life;
  for (uint64_t tick = 1; Pause(kTickPeriod, stop); ++tick) {
    Run([&](Time now) {
      // A worker is not to blame for the time in which the thread that reads it is held up.
      for (const auto& [key, stream] : streams_) {
        if (stream->busy()) dispatcher_.Receive(key, sign_of_life, now);
      }
      dispatcher_.Tick(now);
      if (tick % kTicksPerHeartbeat == 0) SendHeartbeats();
      report_.Record(metrics_.totals(), now);
    });
  }
}

void Cluster::SendHeartbeats() {
  for (const auto& [key, worker] : dispatcher_.registry().workers()) {
    dispatcher_.effects().Send(key).mutable_heartbeat();
  }
}

std::shared_ptr<const Cluster::Admission> Cluster::Accept() {
  const std::lock_guard lock(mutex_);
  return accepting_ ? std::make_shared<const Admission>(*this) : nullptr;
}

void Cluster::Submit(RequestId id, Generation generation, std::shared_ptr<OutputSink> sink,
                     int choice, const Admission* admission) {
  Run([&](Time now) {
    const bool cancelled = sink->closed();
    recipients_[id] = {std::move(sink), choice};
    dispatcher_.Submit(id, std::move(generation), now,
                       admission != nullptr ? std::optional(admission->id()) : std::nullopt);
    if (cancelled) dispatcher_.Cancel(id, now);
    if (shut_down_) dispatcher_.FailAll(ShuttingDown(), now);
  });
}

void Cluster::Cancel(RequestId id) {
  Run([&](Time now) { dispatcher_.Cancel(id, now); });
}

absl::Status Cluster::CheckRoom(int choices) const {
  if (choices > max_queue_) {
    return InvalidArgument("the request has {} choices, and the queue holds at most {}", choices,
                           max_queue_);
  }
  const std::lock_guard lock(mutex_);
  if (dispatcher_.queued() + choices <= max_queue_) return absl::OkStatus();
  return ResourceExhausted("the queue is full: {} requests are waiting", dispatcher_.queued());
}

absl::StatusOr<WorkerKey> Cluster::Join(const cluster::Hello& hello, WorkerStream& stream) {
  absl::Status status;
  WorkerKey key{};
  // No prompt may be routed to the worker before the index knows it.
  std::unique_lock index_lock(index_mutex_);
  Pending pending = RunLocked([&](Time now) {
    key = WorkerKey{++last_key_};
    status = dispatcher_.Join(key, hello, now);
    if (status.ok()) streams_[key] = &stream;
  });
  if (status.ok()) kv_index_.AddWorker(key, hello);
  index_lock.unlock();
  CarryOut(std::move(pending));
  RETURN_IF_ERROR(status);
  return key;
}

void Cluster::Receive(WorkerKey key, const cluster::WorkerMessage& message) {
  if (message.has_kv_events()) {
    const std::lock_guard lock(index_mutex_);
    kv_index_.ApplyEvents(key, message.kv_events());
  }
  Run([&](Time now) { dispatcher_.Receive(key, message, now); });
}

void Cluster::Leave(WorkerKey key) {
  Run([&](Time now) {
    streams_.erase(key);
    dispatcher_.Leave(key, now);
  });
  const std::lock_guard lock(index_mutex_);
  kv_index_.RemoveWorker(key);
}

absl::Status Cluster::Drain(std::string_view worker_id) {
  absl::Status status;
  Run([&](Time) { status = dispatcher_.Drain(worker_id); });
  return status;
}

void Cluster::StopAccepting() {
  const std::lock_guard lock(mutex_);
  accepting_ = false;
  dispatcher_.StopAccepting(Clock::now());
  NotifyWatcherLocked();
}

void Cluster::Shutdown() {
  StopAccepting();
  ticker_ = {};
  Run([&](Time now) {
    shut_down_ = true;
    dispatcher_.FailAll(ShuttingDown(), now);
  });
}

void Cluster::WatchServing(std::function<void(Serving)> watcher) {
  const std::lock_guard lock(mutex_);
  watcher_ = std::move(watcher);
  watched_.reset();
  NotifyWatcherLocked();
}

void Cluster::NotifyWatcherLocked() {
  if (!watcher_) return;
  const Serving serving{.healthy = HealthLocked().ok(), .ready = ReadinessLocked().ok()};
  if (std::exchange(watched_, serving) != serving) watcher_(serving);
}

absl::Status Cluster::CheckHealth() const {
  const std::lock_guard lock(mutex_);
  return HealthLocked();
}

absl::Status Cluster::CheckReady() const {
  const std::lock_guard lock(mutex_);
  return ReadinessLocked();
}

absl::Status Cluster::CheckPoolLocked(cluster::Pool pool) const {
  if (dispatcher_.registry().LargestContext(pool) > 0) return absl::OkStatus();
  return Unavailable("the {} pool has no worker", PoolName(pool));
}

absl::Status Cluster::ReadinessLocked() const {
  if (!accepting_) return ShuttingDown();
  for (const cluster::Pool pool : kPools) RETURN_IF_ERROR(CheckPoolLocked(pool));
  return absl::OkStatus();
}

absl::Status Cluster::HealthLocked() const {
  // A liveness probe that failed now would cut the drain short.
  if (!accepting_) return absl::OkStatus();
  for (const cluster::Pool pool : kPools) {
    if (std::ranges::count(health_pools_, PoolName(pool)) > 0)
      RETURN_IF_ERROR(CheckPoolLocked(pool));
  }
  return absl::OkStatus();
}

int Cluster::Context() const {
  const std::lock_guard lock(mutex_);
  return dispatcher_.registry().Context();
}

std::string Cluster::Fingerprint() const {
  const std::lock_guard lock(mutex_);
  return dispatcher_.registry().model().fingerprint();
}

v1::GetStatusResponse Cluster::Status() const {
  v1::GetStatusResponse status;
  status.set_model(served_name_);
  const std::lock_guard lock(mutex_);
  for (const cluster::Pool pool : kPools) {
    for (const auto& [key, worker] : dispatcher_.registry().workers()) {
      if (worker.hello.pool() == pool) DescribeWorker(worker, *status.add_workers());
    }
  }
  report_.Write(GaugesLocked(), metrics_.totals(), Clock::now(), status);
  return status;
}

Gauges Cluster::ReadGauges() const {
  const std::lock_guard lock(mutex_);
  return GaugesLocked();
}

Gauges Cluster::GaugesLocked() const {
  Gauges gauges{.waiting = dispatcher_.waiting(), .running = dispatcher_.running()};
  for (const auto& [key, worker] : dispatcher_.registry().workers()) {
    Gauges::Pool& pool = gauges.pools[IndexOf(worker.hello.pool())];
    pool.workers += worker.draining ? 0 : 1;
    pool.kv_pages_used += worker.kv_pages_used;
    pool.kv_pages_total += worker.kv_pages_total();
    pool.expert_imbalance = std::max(pool.expert_imbalance, worker.expert_imbalance);
  }
  for (const cluster::Pool pool : kPools) {
    gauges.pools[IndexOf(pool)].demand = dispatcher_.scaler().size(pool).demand;
    gauges.pools[IndexOf(pool)].desired_workers = dispatcher_.scaler().size(pool).desired;
  }
  return gauges;
}

}  // namespace tandem::server
