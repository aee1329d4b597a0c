#include "worker/unit/relay.h"

#include <gmock/gmock.h>

#include <array>

#include "tests/worker/sent.h"

namespace tandem::worker {
namespace {

class UnitOfTwo : public testing::Test {
 protected:
  absl::Status JoinRank(int rank, const std::string& weights = "abc") {
    cluster::Hello hello;
    hello.set_worker_id("unit");
    hello.set_rank(rank);
    hello.mutable_model()->set_weights(weights);
    const auto sender = [this, rank](const auto& message) {
      received[rank].push_back(message.ShortDebugString());
    };
    return relay.Join(hello, sender).status();
  }
  void JoinRanks() {
    for (const int rank : {0, 1}) ASSERT_TRUE(JoinRank(rank).ok());
  }
  std::shared_ptr<Outbox> JoinRouter() {
    auto router = std::make_shared<Outbox>();
    events.joined(router);
    received = {};
    return router;
  }
  void Report(int rank, Pace pace) {
    cluster::WorkerMessage message;
    message.mutable_heartbeat()->set_stalled(pace.stalled);
    message.mutable_heartbeat()->set_computing(pace.computing);
    relay.Receive(rank, message);
  }

  std::string cause;
  std::array<Lines, 2> received;
  Relay relay{2, "unit", [this](const std::string& why) { cause = why; }};
  RouterEvents events = relay.Events();
};

TEST_F(UnitOfTwo, ARankThatWaitsForASlowOneIsNotStuck) {
  JoinRanks();
  Report(0, {.computing = true});
  Report(1, {.stalled = true});
  EXPECT_EQ(cause, "");
  Report(0, {});
  Report(1, {.stalled = true});
  EXPECT_THAT(cause, testing::EndsWith("stuck or wait for one that is: 1"));
}

TEST_F(UnitOfTwo, ItsRanksAreReleasedOnceEveryRouterHasReleasedItOrGone) {
  JoinRanks();
  const auto first = JoinRouter();
  const auto second = JoinRouter();
  cluster::RouterMessage message;
  message.mutable_drain();
  events.received(first, message);
  message.mutable_release();
  events.received(first, message);
  message.mutable_reserve()->set_attempt(7);
  events.received(second, message);
  events.left(second);
  EXPECT_EQ(received[0],
            (Lines{"drain { }", "reserve { attempt: 1 }", "cancel { attempt: 1 }", "release { }"}));
  EXPECT_EQ(Sent(*second), Lines{"draining { }"});
  relay.Leave(1);
  EXPECT_EQ(cause, "");
}

TEST_F(UnitOfTwo, ATargetGoesToTheRankThatHasItsPrompt) {
  JoinRanks();
  const auto router = JoinRouter();
  cluster::RouterMessage message;
  message.mutable_prefill()->set_attempt(7);
  message.mutable_prefill()->set_rank(1);
  events.received(router, message);
  message.mutable_send_kv()->set_attempt(7);
  events.received(router, message);
  EXPECT_EQ(received[0], Lines{});
  EXPECT_EQ(received[1], (Lines{"prefill { attempt: 1 }", "send_kv { attempt: 1 }"}));
}

TEST_F(UnitOfTwo, ItBreaksUpIfItsRanksHaveLoadedDifferentWeights) {
  EXPECT_TRUE(JoinRank(0).ok());
  EXPECT_FALSE(JoinRank(1, "other").ok());
  EXPECT_EQ(cause, "rank 1 has loaded other weights than rank 0");
}

}  // namespace
}  // namespace tandem::worker
