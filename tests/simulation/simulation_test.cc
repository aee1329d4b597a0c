// Clients, drains and faults in a random order that a seed replays. Whatever happens, no token
// changes, no accepted request is lost without an excuse, and no page is left.
//
// TANDEM_SCHEDULES is the number of schedules of all tests together, and TANDEM_FIRST_SEED is where
// each test's seeds begin, so that several processes can share a long run.
#include <gmock/gmock.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>

#include "tests/simulation/clients.h"

namespace tandem::simulation {
namespace {

using Seen = std::map<std::string, int64_t>;

constexpr int kMaxTurns = 100'000;
constexpr milliseconds kForEver = std::chrono::hours(24);

class Schedule {
 public:
  Schedule(uint32_t seed, Tally& tally) : random_(seed), tally_(tally) {
    for (const cluster::Pool pool : server::kPools) {
      StartWorker(pool, kLargeWorkerPages);
      if (OneIn(2)) StartWorker(pool, kLargeWorkerPages);
      if (OneIn(3)) StartWorker(pool, 1 + static_cast<int>(random_() % 5));
    }
  }

  // A worker drains once its successor has joined.
  void RollingUpdate() {
    clients_.PromiseWorkersUntil(Time::max());
    Serve(700, [&] {
      if (cluster_.workers().size() > 6) return;
      WorkerProcess& worker = AnyWorker();
      if (OneIn(8)) return BeginLongStep(worker);
      if (!worker.draining) StartWorker(worker.hello.pool(), worker.hello.kv_pages_per_rank());
      worker.restart_delay.reset();
      cluster_.Drain(worker);
    });
  }

  // Every worker gets SIGTERM and has no successor. The routers get it too, or go on accepting.
  void StopEverything() {
    Serve(20 + static_cast<int>(random_() % 300), [] {});
    for (int i = 0; i < 4; ++i) clients_.Arrive();
    std::vector<std::function<void()>> signals;
    for (WorkerProcess& worker : cluster_.workers()) {
      worker.restart_delay.reset();
      signals.emplace_back([&] { cluster_.Drain(worker, /*through_router=*/false); });
    }
    const bool routers_stop = !OneIn(3);
    for (RouterProcess& router : cluster_.routers()) {
      if (routers_stop) signals.emplace_back([&] { clients_.Stop(router); });
    }
    std::ranges::shuffle(signals, random_);
    clients_.PromiseWorkersUntil(cluster_.now() + milliseconds(900));
    const int spread = OneIn(2) ? 1 : 1 + static_cast<int>(random_() % 40);
    for (const auto& signal : signals) {
      signal();
      for (int turns = static_cast<int>(random_() % spread); turns > 0; --turns) Turn(10);
    }
    for (int turn = 0; turn < kMaxTurns && !cluster_.workers().empty(); ++turn) Turn(80);
    EXPECT_TRUE(cluster_.workers().empty()) << "a drain never ended";
  }

  void OneFault() {
    clients_.PromiseWorkersUntil(Time::max());
    Serve(10 + static_cast<int>(random_() % 200), [] {});
    InjectFault();
    Serve(300, [] {});
  }

  void ManyFaults() {
    Serve(700, [&] {
      if (OneIn(4)) cluster_.OfferOtherModel();
      if (cluster_.workers().empty()) return;
      if (OneIn(12)) AnyWorker().restart_delay = milliseconds(45'000);
      if (OneIn(12)) return BeginLongStep(AnyWorker());
      if (OneIn(5)) return cluster_.Drain(AnyWorker());
      InjectFault();
    });
  }

  void Finish() {
    const auto settled = [&] { return !WillWake() && clients_.Submitted() && cluster_.Settled(); };
    for (int turn = 0; turn < kMaxTurns && (turn % 8 != 0 || !settled()); ++turn) Turn(0);
    ASSERT_TRUE(settled()) << "a request never ended, or a worker was left holding one";
    cluster_.ExpectNothingLeaked();
    clients_.CheckAnswers();
  }

  void PrintHistory() const { cluster_.PrintHistory(); }

 private:
  bool OneIn(int count) { return random_() % count == 0; }
  milliseconds UpTo(int seconds) { return milliseconds(random_() % (seconds * 1000)); }
  WorkerProcess& AnyWorker() {
    return *std::next(cluster_.workers().begin(), random_() % cluster_.workers().size());
  }
  void StartWorker(cluster::Pool pool, int pages) {
    cluster_.StartWorker(pool, pages).restart_delay = UpTo(4);
  }

  // A call arrives in one of `rarity` turns, or in none if that is 0.
  void Turn(int rarity) {
    if (rarity > 0 && OneIn(rarity)) clients_.Arrive();
    if (rarity > 0 && OneIn(200)) clients_.HangUp();
    clients_.RunOnce();
    cluster_.RunOnce();
    ++turns_;
  }

  void Serve(int turns, const std::function<void()>& disturb) {
    const int calm = 10 + static_cast<int>(random_() % 300);
    for (; turns > 0; --turns) {
      if (OneIn(calm)) disturb();
      Turn(turns_ < 40 ? 8 : 120);
    }
  }

  // It takes longer than any timeout, and is no fault.
  void BeginLongStep(WorkerProcess& worker) {
    ++tally_.seen["long step"];
    worker.computing_until = cluster_.now() + milliseconds(25'000) + UpTo(20);
  }

  void InjectFault() {
    // A router's own pause may cost its requests nothing.
    if (OneIn(6)) return PauseRouter();
    clients_.CountFault();
    cluster_.Note("a fault");
    WorkerProcess& worker = AnyWorker();
    switch (random_() % 8) {
      case 0:
        return cluster_.Kill(worker);
      case 1:
        return cluster_.CutStream(worker);
      case 2:
        return cluster_.Freeze(worker, UpTo(12));
      case 3:
        worker.stuck = true;
        return;
      case 4:
        return FreezeLeader(worker);
      case 5:
        return LoseMachine();
      default:
        return cluster_.BreakLink();
    }
  }

  void PauseRouter() {
    const size_t index = random_() % cluster_.routers().size();
    // Its requests must not keep the workers from serving the other router.
    const bool for_ever = index == 1 && OneIn(2);
    ++tally_.seen[for_ever ? "router silent for ever" : "router paused"];
    cluster_.Pause(cluster_.routers()[index], for_ever ? kForEver : UpTo(OneIn(4) ? 60 : 10));
  }

  // It is evicted, thaws, joins again, and only then learns that its unit has broken up.
  void FreezeLeader(WorkerProcess& worker) {
    ++tally_.seen["leader thawed"];
    cluster_.Freeze(worker, milliseconds(6000) + UpTo(3));
    worker.exits_at = *worker.frozen_until + milliseconds(600) + UpTo(2);
  }

  // Several workers die or fall silent at once, and the routers learn of it one by one.
  void LoseMachine() {
    ++tally_.seen["machine lost"];
    const bool silently = OneIn(2);
    std::list<WorkerProcess>& workers = cluster_.workers();
    for (auto next = workers.begin(); next != workers.end();) {
      WorkerProcess& worker = *next++;
      if (OneIn(4)) continue;
      silently ? cluster_.Freeze(worker, milliseconds(8000)) : cluster_.Kill(worker);
    }
  }

  bool WillWake() {
    return std::ranges::any_of(cluster_.routers(), [](const RouterProcess& router) {
      return router.paused_until && *router.paused_until < Time(kForEver);
    });
  }

  std::mt19937 random_;
  Tally& tally_;
  SimulatedCluster cluster_{random_, tally_, OneIn(3) ? 2 : 1};
  Clients clients_{random_, cluster_, tally_};
  int turns_ = 0;
};

uint32_t FromEnvironment(const char* name, uint32_t otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoul(value) : otherwise;
}

uint32_t PercentOfSchedules(uint64_t percent) {
  return FromEnvironment("TANDEM_SCHEDULES", 10'000) * percent / 100;
}

Seen Simulate(uint32_t schedules, void (Schedule::*kind)()) {
  spdlog::set_level(spdlog::level::off);
  Tally tally;
  const uint32_t first = FromEnvironment("TANDEM_FIRST_SEED", 0);
  for (uint32_t seed = first; seed - first < schedules && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Schedule schedule(seed, tally);
    (schedule.*kind)();
    schedule.Finish();
    if (testing::Test::HasFailure()) schedule.PrintHistory();
  }
  EXPECT_EQ(ReadMetric(tally.metrics, "tandem_generation_tokens_total"), tally.seen["tokens"]);
  for (const char* name : {"migrations", "preemptions"}) {
    tally.seen[name] = ReadMetric(tally.metrics, fmt::format("tandem_request_{}_total", name));
  }
  return tally.seen;
}

// Checks that the schedules have taken these paths.
void ExpectSeen(Seen seen, std::initializer_list<const char*> events) {
  for (const auto& [event, count] : seen) fmt::print("{:>12}  {}\n", count, event);
  if (testing::Test::HasFailure()) return;
  for (const char* event : events) EXPECT_GT(seen[event], 0) << event;
}

TEST(Simulation, ASeedReplaysItsSchedule) {
  EXPECT_EQ(Simulate(50, &Schedule::ManyFaults), Simulate(50, &Schedule::ManyFaults));
}

TEST(Simulation, ARollingUpdateWithShortKvAndSmallWorkersFailsNoRequest) {
  ExpectSeen(Simulate(PercentOfSchedules(10), &Schedule::RollingUpdate),
             {"stop", "length", "drained", "preemptions", "hung up", "cache hits", "copied pages",
              "long step", "open-ended on a small worker"});
}

TEST(Simulation, StoppingEverythingInAnyOrderLosesNoAcceptedRequestAndEnds) {
  ExpectSeen(Simulate(PercentOfSchedules(15), &Schedule::StopEverything),
             {"stop", "length", "drained", "preemptions", "no worker"});
}

TEST(Simulation, OneFaultCostsOneTryAtMostAndNoRequest) {
  ExpectSeen(Simulate(PercentOfSchedules(25), &Schedule::OneFault),
             {"migrations", "silent", "stalled", "router paused", "router silent for ever",
              "router dropped", "leader thawed", "machine lost"});
}

TEST(Simulation, NoMixOfFaultsCorruptsAnAnswerOrLeaksAPage) {
  ExpectSeen(Simulate(PercentOfSchedules(50), &Schedule::ManyFaults),
             {"stop",
              "length",
              "drained",
              "preemptions",
              "hung up",
              "migrations",
              "silent",
              "stalled",
              "router dropped",
              "leader thawed",
              "machine lost",
              "late writes",
              "queue is full",
              "times in a row",
              "no worker",
              "cache hits",
              "copied pages",
              "other model",
              "other model at an empty router",
              "open-ended on a small worker"});
}

}  // namespace
}  // namespace tandem::simulation
