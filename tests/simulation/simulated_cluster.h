// Routers and workers as processes that take turns in a seeded order. Their life cycles, step
// loops and timers are the real code; time, the network, the model and the supervisor are made up.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <random>
#include <string>

#include "base/awake_clock.h"
#include "tests/server/support.h"
#include "tests/simulation/simulated_worker.h"
#include "worker/watchdog.h"

namespace tandem::simulation {

using server::Time;
using std::chrono::milliseconds;

// Few enough that answers must wait for pages, and take them from each other.
inline constexpr int kLargeWorkerPages = 7;
// The routers' context. A worker with fewer pages than those cannot hold it.
inline constexpr int kContext = 400;

// What happened over all schedules, so that a test can tell that every path was taken.
struct Tally {
  server::Metrics metrics;
  worker::Metrics worker_metrics{"any"};
  std::map<std::string, int64_t> seen;
};

struct RouterProcess {
  explicit RouterProcess(server::Metrics& metrics)
      : core({.vocab_size = server::kVocabSize, .context = kContext, .max_queue = 7}, metrics) {}

  bool runs() const { return !paused_until && !exited; }

  server::TestRouter core;
  std::optional<Time> paused_until;
  bool was_paused = false;
  bool exited = false;
  // For how many ticks in a row a pool has lacked a large worker that is well, and how often that
  // has lasted so long that requests may fail for it. The router's own pauses do not count.
  int outage_ticks = 0;
  int long_outages = 0;
};

struct WorkerProcess {
  WorkerProcess(cluster::Hello hello, const std::shared_ptr<Network>& network,
                const ModelTraits& traits, worker::Metrics& metrics)
      : hello(std::move(hello)), core(this->hello.pool(), network, traits, metrics) {}

  const cluster::Hello hello;
  SimulatedWorker core;
  worker::StallDetector watchdog{Timeouts().step_progress, /*asynchronous=*/false};
  std::optional<Time> frozen_until;
  bool was_frozen = false;
  // Its step thread has stopped for good, or is in a long step until then.
  bool stuck = false;
  Time computing_until;
  // It exits then, like a unit's leader that has thawed and finds its ranks gone.
  std::optional<Time> exits_at;
  bool draining = false;
  // The supervisor starts a like worker this long after it has exited.
  std::optional<milliseconds> restart_delay;
};

// It reports a test failure if a process blames one that has been well.
class SimulatedCluster {
 public:
  SimulatedCluster(std::mt19937& random, Tally& tally, int routers);

  WorkerProcess& StartWorker(cluster::Pool pool, int pages);
  void Kill(WorkerProcess& worker);
  // It gets SIGTERM, or with `through_router` perhaps a Drain call.
  void Drain(WorkerProcess& worker, bool through_router = true);
  void Freeze(WorkerProcess& worker, milliseconds duration);
  // Ends one of the worker's streams. It joins again.
  void CutStream(const WorkerProcess& worker);
  void BreakLink() { network_->Break(random_); }
  void Pause(RouterProcess& router, milliseconds duration);
  void Exit(RouterProcess& router);
  // A worker with other weights tries to join each router, and must be refused.
  void OfferOtherModel();

  // Lets up to 100 ms pass, and one worker act.
  void RunOnce();
  // Whether no worker holds anything, and no router that runs has anything left to do.
  bool Settled();
  void ExpectNothingLeaked() const;

  // What has happened so far, to show with a failure.
  void Note(std::string event) { history_.emplace_back(now_, std::move(event)); }
  void PrintHistory() const;

  Time now() const { return now_; }
  std::deque<RouterProcess>& routers() { return routers_; }
  std::list<WorkerProcess>& workers() { return workers_; }

  // These are told of each attempt that begins, and of each line in a router's log.
  std::function<void(const cluster::Sequence&)> on_attempt;
  std::function<void(const std::string&)> on_log;

 private:
  // Each end learns in its own time that the other has closed it.
  struct Connection {
    RouterProcess* router;
    // Null once the worker's end is closed.
    WorkerProcess* worker;
    server::WorkerKey key;
    std::shared_ptr<MessageStream> stream;
    bool open_at_router = true;
    Time router_notices;
    SilenceTimer router_silence{Timeouts().router_heartbeat};
    bool heard_router = false;
  };
  struct Restart {
    Time time;
    cluster::Pool pool;
    int pages;
    milliseconds delay;
  };

  bool OneIn(int count) { return random_() % count == 0; }
  void Dial(WorkerProcess& worker);
  void CloseAtWorker(Connection& connection);
  void Act(WorkerProcess& worker);
  void Tick();
  void TickRouter(RouterProcess& router);
  void TickWorker(WorkerProcess& worker);
  void CountOutage(RouterProcess& router);
  void NoticeClosedStreams();
  void CarryOutEffects(RouterProcess& router);

  std::mt19937& random_;
  Tally& tally_;
  Time now_;
  Time next_tick_;
  uint64_t last_key_ = 0;
  int last_worker_ = 0;
  const cluster::WorkerMessage heartbeat_ = server::HeartbeatMessage();
  const std::shared_ptr<Network> network_ = std::make_shared<Network>();
  std::deque<RouterProcess> routers_;
  std::list<WorkerProcess> workers_;
  std::list<Connection> connections_;
  std::vector<Restart> restarts_;
  std::vector<std::pair<Time, std::string>> history_;
};

}  // namespace tandem::simulation
