// The life cycle's rules, one event at a time.
#include <gmock/gmock.h>

#include "tests/server/support.h"

namespace tandem::server {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)
using cluster::Failed;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr WorkerKey kPrefill{1}, kDecode{2}, kPrefillB{3}, kDecodeB{4};

class Lifecycle : public testing::Test {
 protected:
  void Join(WorkerKey key, int kv_pages = 64) {
    const int number = static_cast<int>(key);
    const auto pool = number % 2 == 1 ? cluster::POOL_PREFILL : cluster::POOL_DECODE;
    const std::string id = fmt::format("{}-{}", PoolName(pool), number);
    ASSERT_TRUE(router.Join(key, HelloOf(id, pool, kv_pages), now).ok());
  }
  void JoinBoth(int kv_pages = 64) {
    Join(kPrefill, kv_pages);
    Join(kDecode, kv_pages);
    EXPECT_THAT(Sent(), ElementsAre("1 welcome", "2 welcome"));
  }
  void Submit(Generation generation, const std::vector<std::string>& stops = {}) {
    router.Submit(std::move(generation), stops, now);
    router.Settle(now);
  }
  void Submit(int max_tokens = 10) { Submit(GenerationOf({5, 6, 7}, max_tokens)); }
  void From(WorkerKey key, const cluster::WorkerMessage& message) {
    router.Receive(key, message, now);
    router.Settle(now);
  }
  // Prefill begins the attempt, so the router asks decode for pages.
  void Begin(uint64_t attempt, WorkerKey prefill = kPrefill) {
    router.Settle(now);
    From(prefill, ComputingMessage(attempt));
  }
  // Takes an attempt that queues in prefill up to prefill's token.
  void Prefill(uint64_t attempt, Token token, WorkerKey decode = kDecode) {
    Begin(attempt);
    From(decode, ReservedMessage(attempt));
    From(kPrefill, TokensMessage(attempt, {token}));
    Sent();
  }
  // The router ticks meanwhile, and hears from these workers.
  void Pass(Clock::duration time, const std::vector<WorkerKey>& heard) {
    for (const Time end = now + time; now < end;) {
      now = std::min(end, now + 500ms);
      for (const WorkerKey key : heard) From(key, HeartbeatMessage());
      dispatcher.Tick(now);
    }
  }
  // A failure that comes too late to be a sign of the one before.
  void FailAfresh(WorkerKey from, uint64_t attempt) {
    Pass(kFaultWindow, {kPrefill, kDecode});
    Begin(attempt);
    From(from, FailedMessage(attempt, Failed::CAUSE_TRANSIENT));
  }
  // The router does not run for this long, and then ticks before it reads anything.
  void Freeze(Clock::duration time) { dispatcher.Tick(now += time); }
  double Migrations() { return ReadMetric(metrics, "tandem_request_migrations_total"); }

  // The messages since the last call, each as "<worker> <kind>". The last stays in `message`.
  std::vector<std::string> Sent() {
    router.Settle(now);
    std::vector<std::string> sent;
    for (const auto& [key, each] : std::exchange(dispatcher.effects().messages, {})) {
      const auto* kind = cluster::RouterMessage::descriptor()->FindFieldByNumber(each.kind_case());
      sent.push_back(fmt::format("{} {}", static_cast<int>(key), kind->name()));
      message = each;
    }
    return sent;
  }
  const Received& Response(uint64_t request = 1) {
    router.Settle(now);
    return router.received(request);
  }
  std::string Error(absl::StatusCode code, uint64_t request = 1) {
    EXPECT_EQ(Response(request).error.code(), code);
    return std::string(Response(request).error.message());
  }

  Metrics metrics;
  TestRouter router{{.vocab_size = kVocabSize, .context = 1000, .max_queue = 2}, metrics};
  Dispatcher& dispatcher = router.dispatcher;
  Time now;
  cluster::RouterMessage message;
};

TEST_F(Lifecycle, PagesAreReservedWhenPrefillBeginsAndTheFirstTokenDoesNotWaitForTheTransfer) {
  JoinBoth();
  Submit();
  EXPECT_THAT(Sent(), ElementsAre("1 prefill"));
  EXPECT_TRUE(message.prefill().sends_kv());
  Begin(1);
  EXPECT_THAT(Sent(), ElementsAre("2 reserve"));
  From(kDecode, ReservedMessage(1, /*ticket=*/77));
  EXPECT_THAT(Sent(), ElementsAre("1 send_kv"));
  EXPECT_EQ(message.send_kv().target().ticket(), 77);
  From(kPrefill, TokensMessage(1, {kThe}));
  EXPECT_EQ(Response().text, "The");
  EXPECT_THAT(Sent(), ElementsAre("2 start"));
  EXPECT_EQ(message.start().first_token(), kThe);
  From(kPrefill, DoneMessage(1));
  From(kDecode, TokensMessage(1, {kCode, kEndOfText, kIs}));
  EXPECT_EQ(Response().text, "The code");
  EXPECT_EQ(Response().finish, FinishReason::kStop);
  EXPECT_EQ(Response().usage.prompt_tokens, 3);
  EXPECT_EQ(Response().usage.completion_tokens, 3);
}

TEST_F(Lifecycle, AFirstTokenIsHeldUntilDecodeHasPagesAndStillCountsAsQueued) {
  JoinBoth();
  Submit();
  Begin(1);
  From(kPrefill, TokensMessage(1, {kThe}));
  EXPECT_THAT(Sent(), ElementsAre("1 prefill", "2 reserve"));
  EXPECT_EQ(Response().text, "");
  EXPECT_EQ(std::tuple(dispatcher.waiting(), dispatcher.queued()), std::tuple(1, 1));
  From(kDecode, ReservedMessage(1));
  EXPECT_THAT(Sent(), ElementsAre("1 send_kv", "2 start"));
  EXPECT_EQ(message.start().first_token(), kThe);
  EXPECT_EQ(Response().text, "The");
}

TEST_F(Lifecycle, AHeldFirstTokenEndsWithItsAttempt) {
  JoinBoth();
  Submit();
  Begin(1);
  From(kPrefill, TokensMessage(1, {kCarpet}));
  From(kPrefill, FailedMessage(1, Failed::CAUSE_TRANSIENT));
  Prefill(2, kThe);
  EXPECT_EQ(Response().text, "The");
}

TEST_F(Lifecycle, AReservationThatMovesKeepsItsPromptAndIgnoresItsOldPlace) {
  JoinBoth();
  Submit();
  Submit();
  for (const uint64_t attempt : {1, 2}) Begin(attempt);
  From(kPrefill, TokensMessage(2, {kThe}));
  Sent();
  Join(kDecodeB);
  EXPECT_THAT(Sent(), ElementsAre("4 welcome", "2 cancel", "2 cancel", "4 reserve", "2 reserve"));
  EXPECT_EQ(message.reserve().attempt(), 4);
  From(kDecode, ReservedMessage(2, /*ticket=*/66));
  From(kDecode, FailedMessage(2, Failed::CAUSE_PREEMPTED));
  EXPECT_THAT(Sent(), IsEmpty());
  From(kDecode, ReservedMessage(4));
  EXPECT_THAT(Sent(), ElementsAre("1 send_kv", "2 start"));
  EXPECT_EQ(message.start().attempt(), 4);
  From(kDecode, TokensMessage(4, {kCode}));
  EXPECT_EQ(Response(2).text, "The code");
}

TEST_F(Lifecycle, ANewPrefillWorkerSharesThePromptsThatHaveNotBegun) {
  JoinBoth();
  Submit();
  Submit();
  Begin(1);
  Sent();
  Join(kPrefillB);
  EXPECT_THAT(Sent(), ElementsAre("3 welcome", "1 cancel", "3 prefill"));
  EXPECT_EQ(Migrations(), 0);
}

TEST_F(Lifecycle, APromptThatFindsDecodeGoneWaitsInTheRouterAndLosesNoTry) {
  JoinBoth();
  Submit();
  router.Leave(kDecode, now);
  Begin(1);
  EXPECT_THAT(Sent(), ElementsAre("1 prefill", "1 cancel"));
  Join(kDecodeB);
  Prefill(2, kThe, kDecodeB);
  EXPECT_EQ(Response().text, "The");
  EXPECT_EQ(Migrations(), 0);
}

TEST_F(Lifecycle, OneTokenNeedsNoPagesInDecode) {
  JoinBoth();
  Submit(1);
  EXPECT_THAT(Sent(), ElementsAre("1 prefill"));
  EXPECT_FALSE(message.prefill().sends_kv());
  Begin(1);
  EXPECT_THAT(Sent(), IsEmpty());
  From(kPrefill, TokensMessage(1, {kThe}));
  EXPECT_EQ(Response().finish, FinishReason::kLength);
}

TEST_F(Lifecycle, AStepOfSeveralTokensIsCutAtMaxTokensOrAStopString) {
  JoinBoth();
  Submit(3);
  Submit(GenerationOf({5}, 10), {"de i"});
  for (const uint64_t attempt : {1, 2}) {
    Prefill(attempt, kThe);
    From(kDecode, TokensMessage(attempt, {kCode, kIs, kCarpet}));
    EXPECT_THAT(Sent(), ElementsAre("1 cancel", "2 cancel"));
    EXPECT_EQ(Response(attempt).usage.completion_tokens, 3);
  }
  EXPECT_EQ(Response(1).text, "The code is");
  EXPECT_EQ(Response(1).finish, FinishReason::kLength);
  EXPECT_EQ(Response(2).text, "The co");
  EXPECT_EQ(Response(2).finish, FinishReason::kStop);
  EXPECT_EQ(ReadMetric(metrics, "tandem_generation_tokens_total"), 6);
}

TEST_F(Lifecycle, AnotherWorkerContinuesFromTheAnswerSoFar) {
  JoinBoth();
  Submit();
  Prefill(1, kThe);
  From(kDecode, TokensMessage(1, {kCode}));
  Join(kDecodeB);
  router.Leave(kDecode, now);
  Begin(2);
  EXPECT_THAT(Sent(), ElementsAre("4 welcome", "1 cancel", "1 prefill", "4 reserve"));
  EXPECT_THAT(message.reserve().sequence().tokens(), ElementsAre(5, 6, 7, kThe, kCode));
  EXPECT_EQ(message.reserve().sequence().prompt_length(), 3);
  EXPECT_EQ(message.reserve().sequence().max_tokens(), 8);
  From(kDecode, TokensMessage(1, {kCarpet}));
  Prefill(2, kIs, kDecodeB);
  EXPECT_EQ(Response().text, "The code is");
  EXPECT_EQ(ReadMetric(metrics, "tandem_request_migrations_total"), 1);
  EXPECT_EQ(ReadMetric(metrics, "tandem_prompt_tokens_total"), 3);
}

TEST_F(Lifecycle, LosingPrefillAfterTheKvHasArrivedCostsNothing) {
  JoinBoth();
  Submit();
  Prefill(1, kThe);
  From(kDecode, TokensMessage(1, {kCode}));
  router.Leave(kPrefill, now);
  EXPECT_THAT(Sent(), IsEmpty());
  EXPECT_EQ(dispatcher.running(), 1);
}

TEST_F(Lifecycle, TheThirdTryInARowWithoutATokenEndsTheRequest) {
  JoinBoth();
  Submit();
  for (uint64_t attempt = 1; attempt <= 6; ++attempt) {
    EXPECT_FALSE(Response().ended);
    if (attempt == 3) Prefill(attempt, kCode);
    FailAfresh(kDecode, attempt);
  }
  EXPECT_EQ(Error(absl::StatusCode::kUnavailable),
            "the request failed 3 times in a row; the last time: the link broke");
}

TEST_F(Lifecycle, ADeathCountsOnceThoughThePeerNoticesItFirst) {
  JoinBoth();
  Submit();
  uint64_t attempt = 1;
  for (const auto& [dead, next] : {std::pair(kPrefill, kPrefillB), {kPrefillB, WorkerKey{5}}}) {
    Begin(attempt, dead);
    From(kDecode, ReservedMessage(attempt));
    From(kDecode, FailedMessage(attempt, Failed::CAUSE_TRANSIENT));
    attempt += 2;
    Pass(2s, {kDecode});
    router.Leave(dead, now);
    Join(next);
  }
  Begin(attempt, WorkerKey{5});
  From(kDecode, ReservedMessage(attempt));
  From(WorkerKey{5}, TokensMessage(attempt, {kThe}));
  EXPECT_EQ(Response().text, "The");
  EXPECT_EQ(ReadMetric(metrics, "tandem_request_migrations_total"), 2);
}

TEST_F(Lifecycle, PrefillsTokensAloneKeepARequestGoingForTenTries) {
  JoinBoth();
  Submit(100);
  for (uint64_t attempt = 1; attempt <= 10; ++attempt) {
    EXPECT_FALSE(Response().ended);
    Prefill(attempt, kCode);
    FailAfresh(kPrefill, attempt);
  }
  EXPECT_EQ(Error(absl::StatusCode::kUnavailable),
            "the request failed 10 times in a row; the last time: the link broke");
  EXPECT_THAT(Sent(), ElementsAre("2 cancel"));
}

TEST_F(Lifecycle, ProgressForgivesFailedTriesAndPreemptionIsNone) {
  JoinBoth();
  Submit(100);
  uint64_t attempt = 1;
  for (int round = 0; round < 3; ++round) {
    for (int i = 0; i < 2; ++i) FailAfresh(kDecode, attempt++);
    for (int i = 0; i < 4; ++i) {
      Begin(attempt);
      From(kDecode, FailedMessage(attempt++, Failed::CAUSE_PREEMPTED));
    }
    Prefill(attempt, kThe);
    From(kDecode, TokensMessage(attempt, {kCode}));
    From(kDecode, FailedMessage(attempt++, Failed::CAUSE_PREEMPTED));
  }
  EXPECT_FALSE(Response().ended);
  EXPECT_EQ(Response().usage.completion_tokens, 6);
  EXPECT_EQ(ReadMetric(metrics, "tandem_request_preemptions_total"), 15);
  EXPECT_EQ(ReadMetric(metrics, "tandem_request_migrations_total"), 6);
}

TEST_F(Lifecycle, ARetryAvoidsTheWorkersThatFailed) {
  JoinBoth();
  Join(kPrefillB);
  Join(kDecodeB);
  Submit();
  Submit();
  Prefill(1, kThe);
  Begin(2, kPrefillB);
  Sent();
  From(kPrefill, FailedMessage(1, Failed::CAUSE_TRANSIENT));
  Begin(3, kPrefillB);
  // Though the other workers are the busier ones.
  EXPECT_THAT(Sent(), ElementsAre("2 cancel", "3 prefill", "4 reserve"));
}

TEST_F(Lifecycle, WhatNoWorkerCanRunIsNotTriedAgain) {
  JoinBoth();
  Submit();
  Begin(1);
  From(kDecode, FailedMessage(1, Failed::CAUSE_INVALID, "a {bad} token"));
  EXPECT_EQ(Error(absl::StatusCode::kInvalidArgument), "a {bad} token");
}

TEST_F(Lifecycle, TokensThatBreakTheProtocolNeverReachTheClient) {
  JoinBoth();
  Submit();
  Begin(1);
  From(kDecode, TokensMessage(1, {kThe}));
  Pass(kFaultWindow, {});
  Prefill(2, kVocabSize);
  Pass(kFaultWindow, {});
  Prefill(3, -1);
  EXPECT_THAT(Error(absl::StatusCode::kUnavailable), HasSubstr("break the protocol"));
  EXPECT_EQ(Response().usage.completion_tokens, 0);
}

TEST_F(Lifecycle, AWorkerThatIsSilentForFiveSecondsIsEvicted) {
  JoinBoth();
  Submit();
  Begin(1);
  Join(kDecodeB);
  Pass(4999ms, {kPrefill, kDecode});
  EXPECT_THAT(dispatcher.effects().evicted, IsEmpty());
  EXPECT_THAT(Sent(), testing::Contains("4 reserve"));
  Pass(1ms, {});
  EXPECT_THAT(dispatcher.effects().evicted, ElementsAre(kDecodeB));
  Begin(3);
  EXPECT_THAT(Sent(), ElementsAre("1 cancel", "1 prefill", "2 reserve"));
}

TEST_F(Lifecycle, APoolMayBeEmptyForThirtySeconds) {
  Join(kPrefill);
  Submit();
  Pass(1s, {kPrefill});
  Submit();
  Pass(28999ms, {kPrefill});
  EXPECT_FALSE(Response(1).ended);
  Pass(1ms, {kPrefill});
  EXPECT_EQ(Error(absl::StatusCode::kUnavailable, 1), "the decode pool has had no worker for 30 s");
  Join(kDecode);
  Begin(1);
  EXPECT_THAT(Sent(), ElementsAre("1 welcome", "2 welcome", "1 prefill", "2 reserve"));
  // Waiting for pages has no limit.
  Pass(5min, {kPrefill, kDecode});
  EXPECT_FALSE(Response(2).ended);
}

TEST_F(Lifecycle, TheQueueHoldsRequestsThatHaveNoTokenYet) {
  JoinBoth();
  for (int i = 0; i < 3; ++i) Submit();
  EXPECT_THAT(Error(absl::StatusCode::kResourceExhausted, 3), HasSubstr("2 requests are waiting"));
  Submit(5000);
  EXPECT_THAT(Error(absl::StatusCode::kInvalidArgument, 4), HasSubstr("context"));
  Prefill(1, kThe);
  Submit();
  EXPECT_FALSE(Response(5).ended);
  EXPECT_EQ(dispatcher.waiting(), 2);
  EXPECT_EQ(dispatcher.running(), 1);
}

TEST_F(Lifecycle, APromptThatIsBeingComputedIsRunningAndAPreemptedAnswerIsWaiting) {
  JoinBoth();
  Submit();
  EXPECT_EQ(dispatcher.waiting(), 1);
  Begin(1);
  From(kDecode, ReservedMessage(1));
  EXPECT_EQ(std::tuple(dispatcher.waiting(), dispatcher.running(), dispatcher.queued()),
            std::tuple(0, 1, 1));
  From(kPrefill, TokensMessage(1, {kThe}));
  From(kDecode, FailedMessage(1, Failed::CAUSE_PREEMPTED));
  EXPECT_EQ(std::tuple(dispatcher.waiting(), dispatcher.running(), dispatcher.queued()),
            std::tuple(1, 0, 0));
}

TEST_F(Lifecycle, ARoutersOwnPauseEvictsNobodyAndUsesUpNoTimeout) {
  Join(kPrefill);
  Submit();
  Freeze(1h);
  EXPECT_THAT(dispatcher.effects().evicted, IsEmpty());
  EXPECT_FALSE(Response().ended);
}

TEST_F(Lifecycle, WorkersThatDroppedAPausedRouterCostItsRequestsNoTry) {
  JoinBoth();
  Submit();
  Begin(1);
  for (uint64_t key = 2; key < 12; key += 2) {
    Freeze(6s);
    router.Leave(WorkerKey{key}, now);
    Join(WorkerKey{key + 2});
    Pass(kFaultWindow, {kPrefill});
    Begin(key / 2 + 1);
    EXPECT_THAT(Sent(), testing::Contains(fmt::format("{} reserve", key + 2)));
  }
  EXPECT_EQ(Migrations(), 0);
}

TEST_F(Lifecycle, WorkersThatDieTogetherCostOneTry) {
  Join(kPrefill);
  for (uint64_t key = 2; key <= 10; key += 2) Join(WorkerKey{key});
  Submit();
  for (uint64_t key = 2; key < 10; key += 2) {
    Begin(key / 2);
    router.Leave(WorkerKey{key}, now += 10ms);
  }
  Pass(kFaultWindow, {});
  Begin(3);
  EXPECT_EQ(Sent().back(), "10 reserve");
  EXPECT_EQ(Migrations(), 1);
}

TEST_F(Lifecycle, ALeaderThatThawsAndJoinsBeforeItExitsCostsOneTry) {
  JoinBoth();
  Submit();
  Begin(1);
  Pass(8s, {kPrefill});
  ASSERT_TRUE(router.Join(kDecodeB, HelloOf("decode-2", cluster::POOL_DECODE), now).ok());
  Begin(2);
  From(kDecodeB, ReservedMessage(2));
  From(kPrefill, FailedMessage(2, Failed::CAUSE_TRANSIENT));
  router.Leave(kDecodeB, now);
  EXPECT_FALSE(Response().ended);
  EXPECT_EQ(Migrations(), 1);
}

TEST_F(Lifecycle, AWorkerThatKeepsJoiningAndLeavingDoesEndARequest) {
  Join(kPrefill);
  Submit();
  for (uint64_t key = 2; key < 20; ++key) {
    ASSERT_TRUE(router.Join(WorkerKey{key}, HelloOf("d", cluster::POOL_DECODE), now).ok());
    Begin(key - 1);
    Pass(2s, {kPrefill});
    router.Leave(WorkerKey{key}, now);
  }
  EXPECT_THAT(Error(absl::StatusCode::kUnavailable), HasSubstr("3 times in a row"));
}

TEST_F(Lifecycle, TheOnlyWorkerTakesItsPreemptedAnswerBackWhileItDrainsButNoLaterCall) {
  JoinBoth();
  Submit(3);
  Prefill(1, kThe);
  EXPECT_TRUE(absl::IsNotFound(dispatcher.Drain("decode-9")));
  EXPECT_TRUE(dispatcher.Drain("decode-2").ok());
  Pass(2s, {kPrefill, kDecode});
  Submit();
  EXPECT_THAT(Sent(), ElementsAre("2 drain"));
  From(kDecode, FailedMessage(1, Failed::CAUSE_PREEMPTED));
  Begin(2);
  EXPECT_THAT(Sent(), ElementsAre("1 cancel", "1 prefill", "2 reserve"));
  Prefill(2, kCode);
  From(kDecode, TokensMessage(2, {kIs}));
  EXPECT_EQ(Response().text, "The code is");
  Pass(100ms, {});
  EXPECT_EQ(Sent().back(), "2 release");
  Join(kDecodeB);
  Begin(3);
  EXPECT_THAT(Sent(), ElementsAre("4 welcome", "1 prefill", "4 reserve"));
}

TEST_F(Lifecycle, AWorkerThatOthersCanReplaceIsReleasedAtOnce) {
  JoinBoth();
  Join(kDecodeB);
  Submit();
  EXPECT_TRUE(dispatcher.Drain("decode-2").ok());
  Pass(100ms, {});
  Begin(1);
  EXPECT_THAT(Sent(), ElementsAre("4 welcome", "1 prefill", "2 drain", "2 release", "4 reserve"));
}

TEST_F(Lifecycle, DrainingWorkersStayForACallThatIsStillBeingTokenized) {
  JoinBoth();
  const AdmissionId call = dispatcher.BeginAdmission();
  for (const char* id : {"prefill-1", "decode-2"}) EXPECT_TRUE(dispatcher.Drain(id).ok());
  dispatcher.StopAccepting(now);
  Pass(1min, {kPrefill, kDecode});
  router.Submit(GenerationOf({5}, 2), {}, now, call);
  dispatcher.EndAdmission(call);
  Pass(1s, {});
  EXPECT_THAT(Sent(), ElementsAre("1 drain", "2 drain", "1 prefill"));
  Prefill(1, kThe);
  From(kDecode, TokensMessage(1, {kCode}));
  Pass(100ms, {});
  EXPECT_THAT(Sent(), ElementsAre("1 cancel", "2 cancel", "1 release", "2 release"));
}

TEST_F(Lifecycle, ASmallWorkerTakesOnlyWhatFitsItInEitherPool) {
  JoinBoth();
  Join(kPrefillB, /*kv_pages=*/2);
  Join(kDecodeB, /*kv_pages=*/2);
  EXPECT_EQ(dispatcher.registry().Context(), 1000);
  Sent();
  for (const uint64_t attempt : {1, 2}) {
    Submit(GenerationOf(std::vector<Token>(200, attempt), 700));
    Begin(attempt);
    EXPECT_THAT(Sent(), ElementsAre("1 prefill", "2 reserve"));
  }
}

TEST_F(Lifecycle, ALargeRequestWaitsForAnAbsentLargeWorkerAndHoldsUpNoSmallOne) {
  JoinBoth();
  Join(kDecodeB, /*kv_pages=*/2);
  router.Leave(kDecode, now);
  Pass(10s, {kPrefill, kDecodeB});
  Submit(900);
  Submit(10);
  Begin(1);
  EXPECT_THAT(Sent(), ElementsAre("4 welcome", "1 prefill", "4 reserve"));
  EXPECT_EQ(message.reserve().sequence().max_tokens(), 10);
  Pass(30s, {kPrefill, kDecodeB});
  EXPECT_THAT(Error(absl::StatusCode::kUnavailable), HasSubstr("no worker with enough KV memory"));
  EXPECT_EQ(dispatcher.registry().Context(), 1000);
  Pass(30min, {kPrefill, kDecodeB});
  EXPECT_EQ(dispatcher.registry().Context(), 128);
}

TEST_F(Lifecycle, AQueuedRequestOutlastsASmallWorkerThatJoinsFirst) {
  Join(kPrefill);
  Submit(900);
  Join(kDecode, /*kv_pages=*/2);
  Pass(5s, {kPrefill, kDecode});
  Join(kDecodeB);
  Begin(1);
  EXPECT_EQ(Sent().back(), "4 reserve");
}

TEST_F(Lifecycle, AnAnswerThatOutgrowsASmallWorkerMovesOnAndIsNotCutShort) {
  Join(kPrefill);
  Join(kDecode, /*kv_pages=*/1);
  Submit(GenerationOf(std::vector<Token>(61, 5), std::nullopt));
  Prefill(1, kThe);
  Join(kDecodeB);
  From(kDecode, TokensMessage(1, {kCode, kIs}));
  EXPECT_FALSE(Response().ended);
  Begin(2);
  EXPECT_EQ(Sent().back(), "4 reserve");
  EXPECT_EQ(message.reserve().sequence().max_tokens(), 1000 - 64);
  EXPECT_EQ(Migrations(), 0);
}

TEST_F(Lifecycle, ASmallRequestLeavesTheQueueOfALargeWorkerWhenASmallOneHasRoom) {
  JoinBoth();
  Join(kDecodeB, /*kv_pages=*/2);
  cluster::WorkerMessage full = HeartbeatMessage();
  full.mutable_heartbeat()->set_kv_pages_used(2);
  From(kDecodeB, full);
  Submit(900);
  Submit(10);
  Sent();
  for (const uint64_t attempt : {1, 2}) Begin(attempt);
  Pass(1s, {});
  EXPECT_THAT(Sent(), ElementsAre("2 reserve", "2 reserve"));
  Pass(500ms, {kDecodeB});
  EXPECT_THAT(Sent(), ElementsAre("2 cancel", "4 reserve"));
  EXPECT_EQ(message.reserve().sequence().max_tokens(), 10);
}

TEST_F(Lifecycle, AWorkerThatDiffersIsRefusedWithTheDifference) {
  Join(kPrefill);
  const auto refusal = [&](auto change) {
    cluster::Hello hello = HelloOf("decode-2", cluster::POOL_DECODE);
    change(hello);
    const absl::Status status = dispatcher.Join(kDecode, hello, now);
    EXPECT_TRUE(absl::IsFailedPrecondition(status));
    return std::string(status.message());
  };
  EXPECT_THAT(refusal([](auto& h) { h.set_vocab_size(9); }), HasSubstr("9 tokens, not 1024"));
  EXPECT_THAT(refusal([](auto& h) { h.set_weights_fingerprint("x"); }), HasSubstr("x, not abc"));
  EXPECT_THAT(refusal([](auto& h) { h.set_kv_format("bf16"); }), HasSubstr("bf16, not fp8"));
  EXPECT_THAT(refusal([](auto& h) { h.set_protocol_version(1); }),
              HasSubstr("version 1, and the router version 3"));
  EXPECT_THAT(refusal([](auto& h) { h.set_ranks(0); }), HasSubstr("0 ranks"));
  EXPECT_EQ(dispatcher.registry().workers().size(), 1);
}

TEST_F(Lifecycle, TheContextIsTheLeastOfTheRoutersAndEachPoolsKv) {
  Join(kPrefill);
  EXPECT_EQ(dispatcher.registry().Context(), 1000);
  Join(kDecode, /*kv_pages=*/2);
  Submit(125);
  EXPECT_FALSE(Response(1).ended);
  Submit(126);
  EXPECT_THAT(Error(absl::StatusCode::kInvalidArgument, 2), HasSubstr("can be at most 125"));
  Submit(GenerationOf(std::vector<Token>(128, 5), std::nullopt));
  EXPECT_THAT(Error(absl::StatusCode::kInvalidArgument, 3), HasSubstr("leaves no room"));
  Submit(GenerationOf(std::vector<Token>(100, 5), std::nullopt));
  Begin(2);
  Sent();
  EXPECT_EQ(message.reserve().sequence().max_tokens(), 28);
}

TEST_F(Lifecycle, AHangUpCancelsBothHalves) {
  JoinBoth();
  Submit();
  Begin(1);
  Sent();
  dispatcher.Cancel(RequestId{1}, now);
  EXPECT_THAT(Sent(), ElementsAre("1 cancel", "2 cancel"));
  From(kPrefill, TokensMessage(1, {kThe}));
  EXPECT_THAT(Sent(), IsEmpty());
  EXPECT_EQ(ReadMetric(metrics, "tandem_requests_total{outcome=\"cancelled\"}"), 1);
}

TEST_F(Lifecycle, APromptIsInTheKvIndexWhileItIsInFlight) {
  JoinBoth();
  Submit(GenerationOf(std::vector<Token>(130, 5), 10));
  Prefill(1, kThe);
  EXPECT_EQ(router.kv_index.size(), 2);
  From(kPrefill, DoneMessage(1));
  EXPECT_EQ(router.kv_index.size(), 0);
}

TEST_F(Lifecycle, ALookupThatOutlastsItsRequestOrThePrefillPoolSendsNoPrompt) {
  JoinBoth();
  for (int i = 0; i < 2; ++i) router.Submit(GenerationOf({5}, 10), {}, now);
  dispatcher.Cancel(RequestId{1}, now);
  router.Leave(kPrefill, now);
  EXPECT_THAT(Sent(), IsEmpty());
  Join(kPrefillB);
  EXPECT_THAT(Sent(), ElementsAre("3 welcome", "3 prefill"));
}

TEST_F(Lifecycle, TheTimeoutsAreTheOptionsAndMessagesStateThem) {
  TestRouter quick({.vocab_size = kVocabSize,
                    .context = 1000,
                    .max_queue = 1,
                    .timeouts = {.worker_heartbeat = 250ms, .empty_pool = 1500ms}},
                   metrics);
  ASSERT_TRUE(quick.Join(kDecode, HelloOf("d", cluster::POOL_DECODE), now).ok());
  quick.Submit(GenerationOf({5}, 10), {}, now);
  for (auto time = 125ms; time <= 250ms; time += 125ms) quick.dispatcher.Tick(now + time);
  EXPECT_EQ(quick.dispatcher.effects().log.back(), "d was silent for 0.25 s");
  for (auto time = 375ms; time <= 1500ms; time += 125ms) quick.dispatcher.Tick(now + time);
  quick.Settle(now);
  EXPECT_EQ(quick.received(1).error, Unavailable("the prefill pool has had no worker for 1.5 s"));
}

}  // namespace
}  // namespace tandem::server
