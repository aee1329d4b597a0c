#include "tests/simulation/simulated_cluster.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace tandem::simulation {
namespace {

constexpr milliseconds kSimulatedTick{500};
// Half of Timeouts::empty_pool.
constexpr int kLongOutageTicks = 30;

}  // namespace

SimulatedCluster::SimulatedCluster(std::mt19937& random, Tally& tally, int routers)
    : random_(random), tally_(tally) {
  for (int i = 0; i < routers; ++i) routers_.emplace_back(tally.metrics);
}

WorkerProcess& SimulatedCluster::StartWorker(cluster::Pool pool, int pages) {
  // A drafter rules out overlapping steps, so it is drawn too.
  const ModelTraits traits{.pages = pages, .asynchronous = !OneIn(3), .drafter = OneIn(2)};
  WorkerProcess& worker =
      workers_.emplace_back(server::HelloOf(std::to_string(++last_worker_), pool, pages), network_,
                            traits, tally_.worker_metrics);
  Dial(worker);
  return worker;
}

void SimulatedCluster::Dial(WorkerProcess& worker) {
  for (RouterProcess& router : routers_) {
    const auto joins_them = [&](const Connection& each) {
      return each.router == &router && each.worker == &worker;
    };
    if (!router.runs() || std::ranges::any_of(connections_, joins_them)) continue;
    const server::WorkerKey key{++last_key_};
    const absl::Status status = router.core.Join(key, worker.hello, now_);
    // The router has yet to notice the end of the last stream.
    if (absl::IsAlreadyExists(status)) continue;
    EXPECT_TRUE(status.ok()) << status;
    connections_.push_back({&router, &worker, key, worker.core.Connect()});
  }
}

void SimulatedCluster::CloseAtWorker(Connection& connection) {
  std::exchange(connection.worker, nullptr)->core.Disconnect(connection.stream);
  connection.router_notices = now_ + milliseconds(random_() % 400);
}

void SimulatedCluster::Kill(WorkerProcess& worker) {
  Note("exit " + worker.hello.worker_id());
  for (Connection& connection : connections_) {
    if (connection.worker == &worker) CloseAtWorker(connection);
  }
  if (const std::optional<milliseconds> delay = worker.restart_delay) {
    restarts_.push_back(
        {now_ + *delay, worker.hello.pool(), worker.hello.kv_pages_per_rank(), *delay});
  }
  workers_.remove_if([&](const WorkerProcess& each) { return &each == &worker; });
}

void SimulatedCluster::Drain(WorkerProcess& worker, bool through_router) {
  Note("drain " + worker.hello.worker_id());
  worker.draining = true;
  RouterProcess& router = routers_[random_() % routers_.size()];
  const bool by_router = through_router && router.runs() && !router.was_paused && OneIn(2);
  if (!by_router || !router.core.dispatcher.Drain(worker.hello.worker_id()).ok()) {
    worker.core.Drain();
  }
}

void SimulatedCluster::Freeze(WorkerProcess& worker, milliseconds duration) {
  worker.frozen_until = now_ + duration;
  worker.was_frozen = true;
  Note("freeze " + worker.hello.worker_id());
}

void SimulatedCluster::CutStream(const WorkerProcess& worker) {
  const auto connection = std::ranges::find(connections_, &worker, &Connection::worker);
  if (connection == connections_.end()) return;
  connection->stream->to_router.clear();
  CloseAtWorker(*connection);
}

void SimulatedCluster::Pause(RouterProcess& router, milliseconds duration) {
  router.paused_until = std::max(router.paused_until.value_or(now_), now_ + duration);
  router.was_paused = true;
  Note(fmt::format("pause a router for {} ms", duration.count()));
}

void SimulatedCluster::Exit(RouterProcess& router) {
  router.exited = true;
  for (Connection& connection : connections_) {
    if (connection.router == &router) connection.open_at_router = false;
  }
}

void SimulatedCluster::OfferOtherModel() {
  cluster::Hello hello = server::HelloOf("other", server::kPools[random_() % 2], kLargeWorkerPages);
  hello.set_weights_fingerprint("other weights");
  for (RouterProcess& router : routers_) {
    if (!router.runs()) continue;
    const bool alone = router.core.dispatcher.registry().workers().empty();
    ++tally_.seen[alone ? "other model at an empty router" : "other model"];
    EXPECT_TRUE(
        absl::IsFailedPrecondition(router.core.Join(server::WorkerKey{++last_key_}, hello, now_)));
  }
}

void SimulatedCluster::RunOnce() {
  now_ += milliseconds(random_() % 100);
  if (!workers_.empty()) Act(*std::next(workers_.begin(), random_() % workers_.size()));
  if (OneIn(2)) network_->Deliver(random_);
  if (now_ >= next_tick_) Tick();
  NoticeClosedStreams();
  for (RouterProcess& router : routers_) {
    if (router.runs()) CarryOutEffects(router);
  }
}

void SimulatedCluster::Act(WorkerProcess& worker) {
  if (worker.frozen_until) return;
  for (Connection& connection : connections_) {
    while (connection.worker == &worker && !OneIn(3)) worker.core.Read(*connection.stream);
  }
  while (!OneIn(3)) worker.core.SendKv(random_);
  const bool steps = !worker.stuck && now_ >= worker.computing_until;
  const bool drained = steps && worker.core.RunOnce();
  for (Connection& connection : connections_) {
    if (connection.worker != &worker || !connection.router->runs()) continue;
    auto& messages = connection.stream->to_router;
    for (; !messages.empty() && !OneIn(3); messages.pop_front()) {
      connection.router->core.Receive(connection.key, messages.front(), now_);
    }
  }
  if (!drained) return;
  ++tally_.seen["drained"];
  Kill(worker);
}

void SimulatedCluster::Tick() {
  next_tick_ = now_ + kSimulatedTick;
  for (RouterProcess& router : routers_) TickRouter(router);
  for (auto next = workers_.begin(); next != workers_.end();) TickWorker(*next++);
  for (const Restart& restart : restarts_) {
    if (now_ >= restart.time)
      StartWorker(restart.pool, restart.pages).restart_delay = restart.delay;
  }
  std::erase_if(restarts_, [&](const Restart& restart) { return now_ >= restart.time; });
}

// A process that wakes looks at its timers before it reads the heartbeats that have piled up.
void SimulatedCluster::TickRouter(RouterProcess& router) {
  if (router.paused_until && now_ >= *router.paused_until) router.paused_until.reset();
  if (!router.runs()) return;
  router.core.dispatcher.Tick(now_);
  for (Connection& connection : connections_) {
    if (connection.router != &router || connection.worker == nullptr) continue;
    if (connection.worker->frozen_until) continue;
    router.core.Receive(connection.key, heartbeat_, now_);
    connection.heard_router = true;
  }
  CountOutage(router);
}

void SimulatedCluster::TickWorker(WorkerProcess& worker) {
  if (worker.frozen_until && now_ < *worker.frozen_until) return;
  worker.frozen_until.reset();
  if (worker.exits_at && now_ >= *worker.exits_at) return Kill(worker);
  const bool computing = !worker.stuck && now_ < worker.computing_until;
  if (worker.watchdog.Update(now_, !worker.stuck && !computing, computing).stalled) {
    EXPECT_TRUE(worker.stuck) << "a worker that made progress was taken for a stuck one";
    ++tally_.seen["stalled"];
    return Kill(worker);
  }
  for (Connection& connection : connections_) {
    if (connection.worker != &worker) continue;
    connection.router_silence.Update(now_, std::exchange(connection.heard_router, false));
    if (connection.open_at_router && !connection.router_silence.expired()) continue;
    if (connection.open_at_router) {
      EXPECT_TRUE(connection.router->was_paused) << "a worker blamed a router for its own pause";
      ++tally_.seen["router dropped"];
    }
    CloseAtWorker(connection);
  }
  Dial(worker);
}

void SimulatedCluster::CountOutage(RouterProcess& router) {
  const auto is_well = [&](cluster::Pool pool) {
    return std::ranges::any_of(connections_, [&](const Connection& each) {
      const WorkerProcess* worker = each.worker;
      return each.router == &router && each.open_at_router && worker != nullptr &&
             worker->hello.pool() == pool && !worker->draining && !worker->frozen_until &&
             worker->hello.kv_pages_per_rank() == kLargeWorkerPages;
    });
  };
  router.outage_ticks = std::ranges::all_of(server::kPools, is_well) ? 0 : router.outage_ticks + 1;
  if (router.outage_ticks >= kLongOutageTicks) ++router.long_outages;
}

void SimulatedCluster::NoticeClosedStreams() {
  connections_.remove_if([&](const Connection& connection) {
    if (connection.worker != nullptr) return false;
    if (!connection.open_at_router) return true;
    if (!connection.router->runs() || now_ < connection.router_notices) return false;
    for (const cluster::WorkerMessage& message : connection.stream->to_router) {
      connection.router->core.Receive(connection.key, message, now_);
    }
    connection.router->core.Leave(connection.key, now_);
    return true;
  });
}

// The KV index and the detokenizers run outside the life cycle's lock, so they may lag behind it,
// and outputs may overtake each other.
void SimulatedCluster::CarryOutEffects(RouterProcess& router) {
  server::Effects& effects = router.core.dispatcher.effects();
  if (!OneIn(3)) router.core.RoutePrefills(now_);
  if (OneIn(4)) {
    std::ranges::shuffle(effects.outputs, random_);
    router.core.DeliverOutputs(now_);
  }
  for (std::string& line : effects.log) {
    on_log(line);
    Note(std::move(line));
  }
  effects.log.clear();
  for (auto& [key, message] : effects.messages) {
    if (message.has_prefill()) on_attempt(message.prefill().sequence());
    if (message.has_reserve()) on_attempt(message.reserve().sequence());
    const auto connection = std::ranges::find(connections_, key, &Connection::key);
    if (connection != connections_.end())
      connection->stream->to_worker.push_back(std::move(message));
  }
  effects.messages.clear();
  for (const server::WorkerKey key : std::exchange(effects.evicted, {})) {
    router.core.Leave(key, now_);
    const auto connection = std::ranges::find(connections_, key, &Connection::key);
    if (connection == connections_.end()) continue;
    connection->open_at_router = false;
    EXPECT_TRUE(connection->worker == nullptr || connection->worker->was_frozen)
        << "a router blamed a worker for its own pause";
    ++tally_.seen["silent"];
  }
}

bool SimulatedCluster::Settled() {
  const auto done = [](RouterProcess& router) {
    return !router.runs() || (router.core.settled() && router.core.dispatcher.waiting() == 0 &&
                              router.core.dispatcher.running() == 0);
  };
  const auto idle = [](const WorkerProcess& worker) { return worker.core.load().idle(); };
  const auto empty = [](const Connection& each) {
    return each.worker == nullptr || each.stream->to_worker.empty();
  };
  return std::ranges::all_of(workers_, idle) && std::ranges::all_of(routers_, done) &&
         std::ranges::all_of(connections_, empty);
}

void SimulatedCluster::PrintHistory() const {
  for (const auto& [time, event] : history_) {
    fmt::print("{:9.3f} s  {}\n", server::InSeconds(time - Time()), event);
  }
}

void SimulatedCluster::ExpectNothingLeaked() const {
  for (const WorkerProcess& worker : workers_) EXPECT_EQ(worker.core.load().kv_pages_used, 0);
  for (const RouterProcess& router : routers_) {
    if (router.paused_until) continue;
    for (const auto& [key, worker] : router.core.dispatcher.registry().workers()) {
      EXPECT_EQ(worker.requests() + worker.load.Rank(0).kv_tokens + worker.load.work(), 0);
    }
  }
  tally_.seen["late writes"] += network_->late_writes();
}

}  // namespace tandem::simulation
