#include "worker/step_loop.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <string>
#include <thread>

#include "tests/worker/sent.h"

namespace tandem::worker {
namespace {

constexpr Token kFatalToken = 13;

// It computes nothing, and fails a step that begins with kFatalToken.
class FailingEngine final : public engine::Engine {
 public:
  const engine::ModelInfo& info() const override { return info_; }
  engine::KvCache& kv() override { return kv_; }
  engine::Drafter* drafter() override { return nullptr; }
  engine::ExpertReport TakeExpertReport() override { return {}; }
  engine::StepMetadata Describe(const engine::StepInput&) override { return {}; }

  absl::StatusOr<std::unique_ptr<engine::StepHandle>> Launch(const engine::StepInput& input,
                                                             const engine::StepMetadata&) override {
    if (input.sequences[0].tokens[0] == kFatalToken) return Internal("the GPU is gone");
    auto handle = std::make_unique<Handle>();
    handle->results.resize(input.sequences[0].samples.size());
    return handle;
  }

 private:
  struct Handle final : engine::StepHandle {
    absl::StatusOr<std::vector<engine::Sampled>> Wait() override { return results; }

    std::vector<engine::Sampled> results;
  };

  const engine::ModelInfo info_;
  std::vector<std::byte> memory_ = std::vector<std::byte>(kPageTokens);
  engine::KvCache kv_{CacheLayout({{.format = "none", .row_bytes = 1}}), memory_, 1, 0};
};

// It runs one request at a time, for as many steps as its attempt number says. Number 0 is fatal.
class CountingService final : public Service {
 public:
  void OnMessage(const std::shared_ptr<Outbox>& router,
                 const cluster::RouterMessage& message) override {
    const uint64_t steps = message.reserve().attempt();
    Sequence sequence{.tokens = steps == 0 ? std::vector{kFatalToken} : std::vector<Token>(steps)};
    sequence.max_length = sequence.size() + 1;
    requests_.push_back(std::make_shared<Request>(AttemptId{router, steps}, std::move(sequence)));
  }
  void OnRouterLeft(const Outbox& router) override {
    std::erase_if(requests_, [&](const auto& each) { return each->id.router.get() == &router; });
  }
  void Schedule(Batch& batch, bool /*requests_in_flight*/) override {
    if (!requests_.empty()) batch.AddPrefill(*requests_.front(), 1);
  }
  void OnStepDone(const Batch& /*batch*/) override {
    if (!requests_.front()->has_first_token()) return;
    requests_.front()->id.SendEnd(absl::OkStatus());
    requests_.erase(requests_.begin());
  }
  Load load() const override { return {.running = static_cast<int>(requests_.size())}; }

 private:
  std::vector<std::shared_ptr<Request>> requests_;
};

class Loop : public testing::Test {
 protected:
  std::shared_ptr<Outbox> Join() const {
    auto router = std::make_shared<Outbox>();
    events.joined(router);
    return router;
  }

  void Reserve(const std::shared_ptr<Outbox>& router, uint64_t attempt) const {
    cluster::RouterMessage message;
    message.mutable_reserve()->set_attempt(attempt);
    events.received(router, message);
  }

  void Drain(const std::shared_ptr<Outbox>& router) const {
    cluster::RouterMessage message;
    message.mutable_drain();
    events.received(router, message);
  }

  void Release(const std::shared_ptr<Outbox>& router) const {
    cluster::RouterMessage message;
    message.mutable_release();
    events.received(router, message);
  }

  WorkerOptions options;
  FailingEngine model;
  CountingService service;
  Inbox inbox;
  Metrics metrics{"decode"};
  int ready_calls = 0;
  StepLoop loop{{options, model, inbox, metrics}, service, [this] { ++ready_calls; }};
  RouterEvents events = loop.Events();
};

TEST_F(Loop, AFailedStepEndsTheWorker) {
  Reserve(Join(), 0);
  EXPECT_EQ(loop.Run({}), Internal("a step failed: the GPU is gone"));
}

TEST_F(Loop, ADrainTakesAttemptsUntilItIsReleasedAndFinishesThem) {
  const auto router = Join();
  Reserve(router, 5);
  Drain(router);
  Reserve(router, 6);
  Release(router);
  EXPECT_TRUE(loop.Run({}).ok());
  EXPECT_EQ(Sent(*router),
            (Lines{"draining { }", "done { attempt: 5 }", "done { attempt: 6 }", "heartbeat { }"}));
}

TEST_F(Loop, AnIdleWorkerStaysUntilEveryRouterHasReleasedItOrGone) {
  const auto first = Join();
  Drain(first);
  const auto late = Join();
  Release(first);
  EXPECT_FALSE(loop.RunOnce(/*wait=*/false).value().drained);
  EXPECT_EQ(Sent(*late), Lines{"draining { }"});
  events.left(late);
  EXPECT_TRUE(loop.RunOnce(/*wait=*/false).value().drained);
  EXPECT_EQ(ready_calls, 1);
}

TEST_F(Loop, ARouterThatJoinsAfterTheReleaseCannotProlongTheDrain) {
  const auto first = Join();
  Drain(first);
  Release(first);
  const auto late = Join();
  Reserve(late, 6);
  EXPECT_TRUE(loop.Run({}).ok());
  EXPECT_EQ(Sent(*late), (Lines{"draining { released: true }",
                                R"(failed { attempt: 6 message: "the worker is exiting" })"}));
}

TEST_F(Loop, ARouterThatLeavesTakesOnlyItsOwnAttemptsAlong) {
  const auto leaving = Join();
  const auto staying = Join();
  Reserve(leaving, 3);
  Reserve(staying, 3);
  events.left(leaving);
  Drain(staying);
  Release(staying);
  EXPECT_TRUE(loop.Run({}).ok());
  EXPECT_EQ(Sent(*leaving), Lines{});
  EXPECT_EQ(Sent(*staying), (Lines{"draining { }", "done { attempt: 3 }", "heartbeat { }"}));
}

TEST_F(Loop, ARefusalEndsItWithTheRoutersReason) {
  events.refused(FailedPrecondition("another model"));
  EXPECT_EQ(loop.Run({}), FailedPrecondition("another model"));
  EXPECT_EQ(ready_calls, 0);
}

TEST_F(Loop, EveryAttemptFromManyThreadsEndsOnceBeforeAStopTakesEffect) {
  constexpr int kAttempts = 50;
  std::stop_source stop;
  std::jthread stepping([&] { EXPECT_TRUE(loop.Run(stop.get_token()).ok()); });
  const std::vector routers{Join(), Join(), Join()};
  std::vector<Lines> expected(routers.size());
  {
    std::vector<std::jthread> clients;
    clients.reserve(routers.size());
    for (size_t seed = 0; seed < routers.size(); ++seed) {
      clients.emplace_back([&, seed] {
        std::mt19937 random(seed);
        for (int i = 0; i < kAttempts; ++i) {
          const uint64_t steps = 1 + random() % 100;
          Reserve(routers[seed], steps);
          expected[seed].push_back(fmt::format("done {{ attempt: {} }}", steps));
        }
      });
    }
  }
  for (const auto& router : routers) Release(router);
  stop.request_stop();
  stepping.join();
  for (size_t i = 0; i < routers.size(); ++i) {
    Lines sent = Sent(*routers[i]);
    std::erase(sent, "heartbeat { }");
    EXPECT_EQ(std::erase(sent, "draining { }"), 1);
    EXPECT_EQ(sent, expected[i]);
  }
  EXPECT_TRUE(metrics.load().idle());
}

TEST(HeartbeatPeriod, IsAFifthOfTheTimeoutButNeverMoreThan200Ms) {
  using std::chrono::milliseconds;
  EXPECT_EQ(HeartbeatPeriod({}), milliseconds(200));
  EXPECT_EQ(HeartbeatPeriod({.worker_heartbeat = milliseconds(60'000)}), milliseconds(200));
  EXPECT_EQ(HeartbeatPeriod({.worker_heartbeat = milliseconds(500)}), milliseconds(100));
}

}  // namespace
}  // namespace tandem::worker
