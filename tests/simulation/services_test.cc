// One prefill and one decode worker, stepped by hand into the corners of steps that overlap, and of
// models with state groups.
#include <gmock/gmock.h>

#include <map>

#include "tests/simulation/requests.h"
#include "tests/simulation/simulated_worker.h"

namespace tandem::simulation {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class WorkerPair : public testing::Test {
 protected:
  struct Stream {
    cluster::Sequence sequence;
    std::vector<Token> answer;
    // What each worker has said of it, other than decode's tokens.
    std::vector<std::string> from_prefill;
    std::vector<std::string> from_decode;
    int cached_tokens = 0;
    // It is held until decode has reserved pages.
    std::optional<cluster::Start> start;
  };

  void Start(const ModelTraits& traits) { Start(traits, traits); }
  void Start(const ModelTraits& prefill, const ModelTraits& decode) {
    prefill_stream_ =
        prefill_.emplace(cluster::POOL_PREFILL, network_, prefill, prefill_metrics_).Connect();
    decode_stream_ =
        decode_.emplace(cluster::POOL_DECODE, network_, decode, decode_metrics_).Connect();
  }

  // Returns the attempt's number.
  uint64_t Submit(const cluster::Sequence& sequence) {
    const uint64_t attempt = streams_.size() + 1;
    streams_[attempt].sequence = sequence;
    cluster::Prefill& prefill = *prefill_stream_->to_worker.emplace_back().mutable_prefill();
    prefill.set_attempt(attempt);
    prefill.set_sends_kv(true);
    *prefill.mutable_sequence() = sequence;
    return attempt;
  }

  // Each runs one iteration of a worker's loop, and then does the router's part. They return
  // whether the worker has drained.
  bool StepPrefill() {
    const bool drained = Step(*prefill_, *prefill_stream_);
    for (const auto& message : std::exchange(prefill_stream_->to_router, {})) OnPrefill(message);
    return drained;
  }
  bool StepDecode() {
    const bool drained = Step(*decode_, *decode_stream_);
    for (const auto& message : std::exchange(decode_stream_->to_router, {})) OnDecode(message);
    return drained;
  }

  void SendAllKv() {
    for (int i = 0; i < 100; ++i) prefill_->SendKv(random_);
  }

  // Brings the submitted requests as far as decode's first step.
  void Prefill() {
    do {
      StepPrefill();
    } while (!prefill_->would_sleep());
    StepDecode();
    StepPrefill();
    SendAllKv();
    StepPrefill();
  }

  void RunUntilIdle() {
    for (int i = 0; i < 1000; ++i) {
      Prefill();
      if (decode_->would_sleep() && decode_->load().idle() && prefill_->load().idle()) break;
    }
    EXPECT_TRUE(decode_->load().idle());
    EXPECT_EQ(prefill_->load().kv_pages_used + decode_->load().kv_pages_used, 0);
  }

  void ExpectWholeAnswer(uint64_t attempt) {
    EXPECT_EQ(streams_[attempt].answer, PlainAnswer(streams_[attempt].sequence));
    EXPECT_THAT(streams_[attempt].from_prefill, ElementsAre("token", "done"));
    EXPECT_THAT(streams_[attempt].from_decode, ElementsAre("reserved", "done"));
  }

  const HashModel::Counts& decoded() const { return decode_->model().counts(); }

  std::mt19937 random_{1};
  const std::shared_ptr<Network> network_ = std::make_shared<Network>();
  worker::Metrics prefill_metrics_{"prefill"};
  worker::Metrics decode_metrics_{"decode"};
  std::optional<SimulatedWorker> prefill_;
  std::optional<SimulatedWorker> decode_;
  std::shared_ptr<MessageStream> prefill_stream_;
  std::shared_ptr<MessageStream> decode_stream_;
  std::map<uint64_t, Stream> streams_;

 private:
  static bool Step(SimulatedWorker& worker, MessageStream& stream) {
    while (!stream.to_worker.empty()) worker.Read(stream);
    return worker.RunOnce();
  }

  void OnPrefill(const cluster::WorkerMessage& message) {
    EXPECT_FALSE(message.has_failed()) << message.failed().message();
    if (message.has_done()) streams_[message.done().attempt()].from_prefill.emplace_back("done");
    if (message.has_computing()) {
      cluster::Reserve& reserve = *decode_stream_->to_worker.emplace_back().mutable_reserve();
      reserve.set_attempt(message.computing().attempt());
      *reserve.mutable_sequence() = streams_[reserve.attempt()].sequence;
    }
    for (const cluster::Tokens::Output& output : message.tokens().outputs()) {
      Stream& stream = streams_[output.attempt()];
      stream.from_prefill.emplace_back("token");
      stream.answer.push_back(output.tokens(0));
      stream.cached_tokens = output.cached_tokens();
      cluster::Start& start = stream.start.emplace();
      start.set_attempt(output.attempt());
      start.set_first_token(output.tokens(0));
      *start.mutable_drafts() = output.drafts();
      StartIfDue(stream);
    }
  }

  void StartIfDue(const Stream& stream) {
    if (!stream.start || stream.from_decode.empty()) return;
    *decode_stream_->to_worker.emplace_back().mutable_start() = *stream.start;
  }

  void OnDecode(const cluster::WorkerMessage& message) {
    for (const cluster::Tokens::Output& output : message.tokens().outputs()) {
      std::vector<Token>& answer = streams_[output.attempt()].answer;
      answer.insert(answer.end(), output.tokens().begin(), output.tokens().end());
    }
    if (message.has_done()) streams_[message.done().attempt()].from_decode.emplace_back("done");
    if (message.has_failed()) {
      streams_[message.failed().attempt()].from_decode.push_back(message.failed().message());
    }
    if (!message.has_reserved()) return;
    Stream& stream = streams_[message.reserved().attempt()];
    stream.from_decode.emplace_back("reserved");
    cluster::SendKv& send = *prefill_stream_->to_worker.emplace_back().mutable_send_kv();
    send.set_attempt(message.reserved().attempt());
    *send.mutable_target() = message.reserved().target();
    StartIfDue(stream);
  }
};

// Its fifth token is its stop token.
cluster::Sequence StoppingAtFive() {
  cluster::Sequence sequence = Repeating(7, 10, 20);
  sequence.add_stop_tokens(PlainAnswer(sequence)[4]);
  return sequence;
}

TEST_F(WorkerPair, ASynchronousStepIsFinishedAtOnceAndWastesNoToken) {
  Start({});
  const uint64_t attempt = Submit(StoppingAtFive());
  Prefill();
  StepDecode();
  EXPECT_EQ(streams_[attempt].answer.size(), 2);
  RunUntilIdle();
  EXPECT_EQ(streams_[attempt].answer, PlainAnswer(Repeating(7, 10, 5)));
  EXPECT_EQ(decoded().tokens, 4);
  EXPECT_EQ(decoded().placeholders, 0);
}

// Its report may reach the router before decode's own, and must then cost the request no try.
TEST_F(WorkerPair, PrefillReportsPagesThatDecodeHasWithdrawnAsAPreemption) {
  Start({});
  const uint64_t attempt = Submit(Repeating(7, 10, 20));
  StepPrefill();
  StepDecode();
  decode_stream_->to_worker.emplace_back().mutable_cancel()->set_attempt(attempt);
  StepDecode();
  StepPrefill();
  SendAllKv();
  prefill_->RunOnce();
  const auto& messages = prefill_stream_->to_router;
  const auto report = std::ranges::find_if(messages, &cluster::WorkerMessage::has_failed);
  ASSERT_NE(report, messages.end());
  EXPECT_EQ(report->failed().cause(), cluster::Failed::CAUSE_PREEMPTED);
}

// 200 tokens take five steps. The last of these runs finds the prompt finished.
TEST_F(WorkerPair, ATransferCatchesUpAfterAnyNumberOfSteps) {
  for (const ModelTraits& traits : {ModelTraits{},
                                    {.asynchronous = true},
                                    {.drafter = true},
                                    {.asynchronous = true, .state_slots = 1}}) {
    for (int steps = 1; steps <= 7; ++steps) {
      Start(traits);
      const uint64_t attempt = Submit(Repeating(7, 200, 20));
      for (int i = 0; i < steps; ++i) StepPrefill();
      StepDecode();
      RunUntilIdle();
      ExpectWholeAnswer(attempt);
    }
  }
}

TEST_F(WorkerPair, QueuedDocumentsHoldNoPlaceInDecodeAndAQuestionPassesThem) {
  Start({.pages = 12});
  for (Token token = 10; token < 110; ++token) Submit(Repeating(token, 256, 2));
  StepPrefill();
  const uint64_t question = Submit(Repeating(7, 10, 2));
  StepPrefill();
  StepDecode();
  EXPECT_EQ(decode_->load().running + decode_->load().waiting, 2);
  StepPrefill();
  SendAllKv();
  StepDecode();
  EXPECT_EQ(streams_[question].answer, PlainAnswer(Repeating(7, 10, 2)));
  EXPECT_THAT(streams_[1].answer, IsEmpty());
}

TEST_F(WorkerPair, PrefillStopsAheadOfAFullDecodeAndAResumedAnswerGoesFirst) {
  Start({.pages = 8});
  for (Token token = 10; token < 30; ++token) Submit(Repeating(token, 128, 2));
  for (int i = 0; i < 100; ++i) StepPrefill();
  EXPECT_TRUE(prefill_->would_sleep());
  EXPECT_EQ(prefill_->model().counts().tokens, 3 * 128);
  cluster::Sequence resumed = Repeating(7, 128, 2);
  resumed.set_prompt_length(100);
  const uint64_t attempt = Submit(resumed);
  for (int i = 0; i < 3; ++i) StepPrefill();
  EXPECT_THAT(streams_[attempt].from_prefill, ElementsAre("token"));
  RunUntilIdle();
  for (const auto& [number, stream] : streams_) ExpectWholeAnswer(number);
}

TEST_F(WorkerPair, StepsOverlapAndNoneIsLaunchedPastMaxTokens) {
  Start({.asynchronous = true});
  const uint64_t attempt = Submit(Repeating(7, 100, 40));
  RunUntilIdle();
  ExpectWholeAnswer(attempt);
  EXPECT_EQ(decoded().tokens, 39);
  EXPECT_EQ(decoded().placeholders, 38);
}

TEST_F(WorkerPair, TheTokenAfterAStopIsDroppedAndItsPagesStayUntilItsStepIsDone) {
  Start({.asynchronous = true});
  const uint64_t attempt = Submit(StoppingAtFive());
  Prefill();
  for (int i = 0; i < 5; ++i) StepDecode();
  EXPECT_THAT(streams_[attempt].from_decode, ElementsAre("reserved", "done"));
  EXPECT_EQ(decoded().in_flight, 1);
  EXPECT_EQ(decode_->load().kv_pages_used, 1);
  EXPECT_FALSE(decode_->load().idle());

  RunUntilIdle();
  EXPECT_EQ(streams_[attempt].answer, PlainAnswer(Repeating(7, 10, 5)));
  EXPECT_EQ(decoded().tokens, 5);
  EXPECT_EQ(decode_metrics_.load().work.tokens(), 4);
  EXPECT_EQ(decode_metrics_.load().work.sampled(), 4);
}

TEST_F(WorkerPair, ACancelledRequestsPagesGoToNoOtherWhileItsStepIsInFlight) {
  Start({}, {.pages = 1, .asynchronous = true});
  const uint64_t cancelled = Submit(Repeating(7, 10, 20));
  Prefill();
  StepDecode();
  decode_stream_->to_worker.emplace_back().mutable_cancel()->set_attempt(cancelled);
  const uint64_t next = Submit(Repeating(8, 30, 20));
  StepPrefill();
  StepDecode();
  EXPECT_THAT(streams_[next].from_decode, IsEmpty());
  // No message will come to wake the loop, so it must look at the waiting request by itself.
  EXPECT_FALSE(decode_->would_sleep());

  RunUntilIdle();
  EXPECT_EQ(streams_[cancelled].answer.size(), 1);
  ExpectWholeAnswer(next);
}

TEST_F(WorkerPair, APreemptionWaitsForTheStepInFlightAndTakesOnlyOneRequest) {
  Start({.pages = 6, .asynchronous = true});
  for (const Token token : {7, 8, 9}) Submit(Repeating(token, 60, 100));
  RunUntilIdle();
  ExpectWholeAnswer(1);
  ExpectWholeAnswer(2);
  EXPECT_THAT(streams_[3].from_decode,
              ElementsAre("reserved", "older requests needed its KV pages"));
  // It got every token that its two pages had room for.
  EXPECT_EQ(streams_[3].answer, PlainAnswer(Repeating(9, 60, 2 * kPageTokens - 60 + 1)));
}

TEST_F(WorkerPair, PenaltiesDoNotMakeTheNextStepWait) {
  Start({.asynchronous = true});
  cluster::Sequence sequence = Repeating(7, 10, 10);
  sequence.mutable_sampling()->set_presence_penalty(1);
  const uint64_t attempt = Submit(sequence);
  RunUntilIdle();
  ExpectWholeAnswer(attempt);
  EXPECT_EQ(decoded().placeholders, 8);
}

TEST_F(WorkerPair, MinTokensDoesNotMakeTheNextStepWait) {
  Start({.asynchronous = true});
  cluster::Sequence sequence = Repeating(7, 10, 10);
  sequence.set_min_tokens(5);
  const uint64_t attempt = Submit(sequence);
  RunUntilIdle();
  ExpectWholeAnswer(attempt);
  EXPECT_EQ(decoded().placeholders, 8);
}

TEST_F(WorkerPair, ADrafterMakesTheNextStepWaitAndSavesSteps) {
  Start({.asynchronous = true, .drafter = true});
  const uint64_t attempt = Submit(Repeating(7, 100, 60));
  RunUntilIdle();
  ExpectWholeAnswer(attempt);
  EXPECT_EQ(decoded().placeholders, 0);
  EXPECT_LT(decoded().steps, 59);
}

TEST_F(WorkerPair, TheFirstTokenComesBeforeDoneThoughTheKvLeftEarlier) {
  Start({.asynchronous = true});
  const uint64_t attempt = Submit(Repeating(7, 60, 10));
  StepPrefill();
  StepDecode();
  StepPrefill();
  SendAllKv();
  ASSERT_EQ(prefill_->model().counts().in_flight, 1);
  StepPrefill();
  EXPECT_THAT(streams_[attempt].from_prefill, ElementsAre("token", "done"));
}

TEST_F(WorkerPair, ALaunchThatWaitsForTheDeviceHoldsNoFirstTokenBack) {
  Start({.pages = 40, .asynchronous = true, .max_tokens_without_waits = 20});
  std::vector<int> earlier_steps;
  prefill_->model().on_forward = [&] {
    earlier_steps.push_back(prefill_->model().counts().in_flight);
  };
  std::vector<uint64_t> attempts;
  for (const int tokens : {10, 11, 30}) {
    attempts.push_back(Submit(Repeating(7, tokens, 3)));
    StepPrefill();
  }
  ASSERT_EQ(earlier_steps.size(), 3);
  EXPECT_EQ(earlier_steps[1], earlier_steps[0] + 1);
  EXPECT_EQ(earlier_steps[2], earlier_steps[0]);
  RunUntilIdle();
  for (const uint64_t attempt : attempts) ExpectWholeAnswer(attempt);
}

TEST_F(WorkerPair, ADrainWaitsForTheStepInFlight) {
  Start({.asynchronous = true});
  const uint64_t attempt = Submit(Repeating(7, 10, 2));
  Prefill();
  decode_->Drain();
  decode_stream_->to_worker.emplace_back().mutable_release();
  EXPECT_FALSE(StepDecode());
  EXPECT_FALSE(StepDecode());
  EXPECT_TRUE(StepDecode());
  ExpectWholeAnswer(attempt);
}

TEST_F(WorkerPair, StateTravelsAndAdmissionWaitsForAFreeSlot) {
  Start({.pages = 20, .asynchronous = true, .state_slots = 3},
        {.pages = 20, .asynchronous = true, .state_slots = 2});
  for (const Token token : {7, 8, 9}) Submit(Repeating(token, 100, 10 + token));
  Prefill();
  EXPECT_EQ(decode_->load().running, 2);
  EXPECT_EQ(decode_->load().waiting, 1);
  RunUntilIdle();
  for (const uint64_t attempt : {1, 2, 3}) ExpectWholeAnswer(attempt);
}

TEST_F(WorkerPair, PrefillWaitsForAFreeStateSlotToo) {
  Start({.state_slots = 1}, {.state_slots = 2});
  for (const Token token : {7, 8}) Submit(Repeating(token, 10, 10));
  StepPrefill();
  EXPECT_EQ(prefill_->load().waiting, 1);
  RunUntilIdle();
  for (const uint64_t attempt : {1, 2}) ExpectWholeAnswer(attempt);
}

TEST_F(WorkerPair, AModelWithStateReusesNoPrefixEvenBetweenChoices) {
  Start({.state_slots = 2});
  cluster::Sequence sequence = Repeating(7, 150, 10);
  sequence.set_choice_group(1);
  for (int i = 0; i < 2; ++i) {
    const uint64_t attempt = Submit(sequence);
    RunUntilIdle();
    ExpectWholeAnswer(attempt);
    EXPECT_EQ(streams_[attempt].cached_tokens, 0);
  }
}

}  // namespace
}  // namespace tandem::simulation
