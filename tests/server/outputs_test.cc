// The way from token outputs to a response's events.
#include <gmock/gmock.h>

#include "server/lifecycle/cluster.h"
#include "tests/server/support.h"

namespace tandem::server {
namespace {

ChoiceDelta TextDelta(const std::string& text, int choice = 0) {
  return {.choice = choice, .reply = {.content = text}};
}

// These throw if the event is missing, or of another kind.
ChoiceDelta AsDelta(const std::optional<Event>& event) {
  return std::get<ChoiceDelta>(event.value());
}
absl::Status AsError(const std::optional<Event>& event) {
  return std::get<ResponseError>(event.value()).status;
}
Usage AsUsage(const std::optional<Event>& event) {
  return std::get<ResponseEnd>(event.value()).usage;
}

TEST(EventQueue, ASlowReaderGetsMergedTextAndThenTheError) {
  EventQueue queue(1, /*streaming=*/true);
  EXPECT_TRUE(queue.Add(TextDelta("a")));
  EXPECT_FALSE(queue.Add(TextDelta("b")));
  EXPECT_FALSE(queue.Fail(Unavailable("gone")));
  const ChoiceDelta text = AsDelta(queue.Take());
  EXPECT_EQ(text.reply.content, "ab");
  EXPECT_FALSE(text.last());
  EXPECT_EQ(AsError(queue.Take()), Unavailable("gone"));
  EXPECT_FALSE(queue.Take());
}

TEST(EventQueue, WithoutStreamingOnlyWholeChoicesComeOutInOrder) {
  EventQueue queue(2, /*streaming=*/false);
  EXPECT_FALSE(queue.Add(TextDelta("c", 1)));
  EXPECT_FALSE(queue.Add(TextDelta("a")));
  EXPECT_FALSE(queue.Take());
  EXPECT_FALSE(queue.Add(TextDelta("b")));
  EXPECT_TRUE(queue.End({.completion_tokens = 3}));
  EXPECT_EQ(AsDelta(queue.Take()).reply.content, "ab");
  EXPECT_EQ(AsDelta(queue.Take()).reply.content, "c");
  EXPECT_EQ(AsUsage(queue.Take()).completion_tokens, 3);
}

TEST(EventQueue, WithoutStreamingAnErrorComesAlone) {
  EventQueue queue(1, /*streaming=*/false);
  EXPECT_FALSE(queue.Add(TextDelta("a")));
  EXPECT_TRUE(queue.Fail(Unavailable("gone")));
  EXPECT_EQ(AsError(queue.Take()), Unavailable("gone"));
}

TEST(EventQueue, AScoredPromptIsStreamedInSmallChunks) {
  EventQueue queue(1, /*streaming=*/true);
  ChoiceDelta whole{.reply = {.content = "prompt"}, .first = true, .finish = FinishReason::kLength};
  for (Token token = 0; token < 200; ++token) whole.logprobs.push_back({.chosen = {token}});
  EXPECT_TRUE(queue.Add(whole));
  Token next = 0;
  while (const std::optional<Event> event = queue.Take()) {
    const ChoiceDelta chunk = AsDelta(event);
    EXPECT_EQ(chunk.reply.content, next == 0 ? "prompt" : "");
    EXPECT_EQ(chunk.first, next == 0);
    EXPECT_LE(chunk.logprobs.size(), 64);
    for (const TokenLogprobs& position : chunk.logprobs.Unpack(0)) {
      EXPECT_EQ(position.chosen.token, next++);
    }
    EXPECT_EQ(chunk.last(), next == 200);
  }
  EXPECT_EQ(next, 200);
}

TEST(EventQueue, ChoicesStayApartAndOneErrorEndsThemAll) {
  EventQueue queue(2, /*streaming=*/true);
  for (const int choice : {0, 1, 0}) (void)queue.Add(TextDelta("a", choice));
  EXPECT_EQ(AsDelta(queue.Take()).reply.content, "aa");
  (void)queue.Add(TextDelta("b"));
  (void)queue.Fail(Unavailable("gone"));
  (void)queue.Add(TextDelta("late", 1));
  EXPECT_EQ(AsDelta(queue.Take()).reply.content, "a");
  EXPECT_EQ(AsDelta(queue.Take()).reply.content, "b");
  EXPECT_EQ(AsError(queue.Take()), Unavailable("gone"));
  EXPECT_FALSE(queue.Take());
}

TEST(EventQueue, OnlyWhatHasNotBegunToBeReadCanBeDiscarded) {
  const absl::Status full = ResourceExhausted("full");
  EventQueue stream(1, /*streaming=*/true), whole(1, /*streaming=*/false);
  for (EventQueue* queue : {&stream, &whole}) (void)queue->Add(TextDelta("abc"));
  (void)whole.End({});
  for (EventQueue* queue : {&stream, &whole})
    EXPECT_EQ(AsDelta(queue->Take()).reply.content, "abc");
  EXPECT_EQ(stream.bytes(), 0);
  EXPECT_EQ(whole.bytes(), 3);
  EXPECT_FALSE(whole.Discard(full));
  EXPECT_EQ(AsUsage(whole.Take()).completion_tokens, 0);

  // The stream has lost text, so it must not end as though it were complete.
  (void)stream.Add(TextDelta("de"));
  (void)stream.End({});
  EXPECT_TRUE(stream.Discard(full));
  EXPECT_EQ(stream.bytes(), 0);
  EXPECT_EQ(AsError(stream.Take()), full);
}

class Outputs : public testing::Test {
 protected:
  Metrics metrics;
  OutputProcessor outputs{metrics, Time(), [] {}};
};

TEST_F(Outputs, TextGathersUntilAPostponedWake) {
  outputs.Start({PromptOf(3)}, /*streaming=*/true);
  EXPECT_TRUE(outputs.Push(0, {.index = 0, .tokens = {kThe}}).wake);
  outputs.Postpone();
  EXPECT_FALSE(outputs.Next());
  EXPECT_FALSE(outputs.Push(0, {.index = 1, .tokens = {kCode}}).wake);
  outputs.Wake();
  EXPECT_EQ(AsDelta(outputs.Next()).reply.content, "The code");
}

TEST_F(Outputs, AnOutputThatOvertakesAnotherWaitsForIt) {
  outputs.Start({PromptOf(3)}, /*streaming=*/true);
  EXPECT_FALSE(outputs.Push(0, {.index = 2, .error = Unavailable("gone")}).wake);
  EXPECT_FALSE(outputs.Push(0, {.index = 1, .tokens = {kCode}}).wake);
  EXPECT_FALSE(outputs.Next());
  EXPECT_TRUE(outputs.Push(0, {.index = 0, .tokens = {kThe}}).wake);
  EXPECT_EQ(AsDelta(outputs.Next()).reply.content, "The code");
  EXPECT_EQ(AsError(outputs.Next()), Unavailable("gone"));
}

TEST_F(Outputs, NothingAfterAStopStringIsSentOrCounted) {
  outputs.Start({PromptOf(3, {"cod"})}, /*streaming=*/true);
  EXPECT_TRUE(outputs.Push(0, {.index = 0, .tokens = {kThe, kCode, kIs}}).cancel);
  EXPECT_FALSE(outputs.Push(0, {.index = 1, .tokens = {kCarpet}}).wake);
  EXPECT_FALSE(outputs.Push(0, {.index = 2, .error = absl::CancelledError()}).wake);
  const ChoiceDelta delta = AsDelta(outputs.Next());
  EXPECT_EQ(delta.reply.content, "The ");
  EXPECT_EQ(delta.finish, FinishReason::kStop);
  EXPECT_EQ(AsUsage(outputs.Next()).completion_tokens, 2);
  EXPECT_EQ(ReadMetric(metrics, "tandem_generation_tokens_total"), 2);
  EXPECT_EQ(ReadMetric(metrics, "tandem_requests_total{outcome=\"completed\"}"), 1);
  EXPECT_EQ(ReadMetric(metrics, "tandem_requests_total{outcome=\"cancelled\"}"), 0);
}

TEST_F(Outputs, EachPromptCountsOnceWithTheCachedTokensOfTheChoiceThatComputedIt) {
  outputs.Start({PromptOf(100, {}, /*choices=*/2), PromptOf(10)}, /*streaming=*/false);
  for (const auto& [choice, cached] : {std::pair(2, 0), {0, 99}, {1, 64}}) {
    EXPECT_FALSE(outputs.Next());
    (void)outputs.Push(
        choice, {.tokens = {kThe}, .finish = FinishReason::kLength, .cached_tokens = cached});
  }
  for (const int choice : {0, 1, 2}) EXPECT_EQ(AsDelta(outputs.Next()).choice, choice);
  const Usage usage = AsUsage(outputs.Next());
  EXPECT_EQ(usage.prompt_tokens, 110);
  EXPECT_EQ(usage.cached_tokens, 64);
  EXPECT_EQ(usage.completion_tokens, 3);
}

TEST_F(Outputs, AStreamThatIsNotReadIsEvictedAndCancelledButOneThatIsReadGoesOn) {
  ReplyBudget budget(2 * ReplyBudget::kStepBytes);
  absl::Status reason;
  const auto share = [&] {
    return std::make_unique<ReplyBudget::Share>(budget,
                                                [&](const absl::Status& why) { reason = why; });
  };
  OutputProcessor read(
      metrics, Time(), [] {}, share()),
      unread(
          metrics, Time(), [] {}, share());
  int index = 0;
  const auto push = [&](OutputProcessor& to) {
    return to.Push(
        0, {.index = index, .tokens = {kThe}, .logprobs = {{.top = std::vector<Logprob>(20)}}});
  };
  for (OutputProcessor* each : {&read, &unread}) each->Start({PromptOf(3)}, /*streaming=*/true);
  for (; index < 1000; ++index) {
    (void)push(read);
    (void)push(unread);
    ASSERT_TRUE(read.Next());
  }
  EXPECT_TRUE(reason.ok());
  for (; reason.ok() && index < 2000; ++index) {
    (void)push(read);
    (void)push(unread);
    ASSERT_TRUE(read.Next());
  }
  ASSERT_TRUE(absl::IsResourceExhausted(reason));
  EXPECT_TRUE(unread.Discard(reason));
  EXPECT_TRUE(push(unread).cancel);
  EXPECT_EQ(AsError(unread.Next()), reason);
  EXPECT_FALSE(push(read).cancel);
  EXPECT_EQ(AsDelta(read.Next()).reply.content, "The");
}

struct RecordingStream final : WorkerStream {
  void Send(cluster::RouterMessage message) override {
    if (!message.has_heartbeat()) last = std::move(message);
  }
  void Close() override {}

  cluster::RouterMessage last;
};

// Its Push would deadlock if it were called under the life cycle's lock.
struct StoppingSink final : OutputSink {
  explicit StoppingSink(Cluster& cluster) : cluster(cluster) {}

  Actions Push(int /*choice*/, TokenOutput output) override {
    running.push_back(cluster.ReadGauges().running);
    return {.cancel = !output.last()};
  }
  void Postpone() override {}
  void Wake() override {}
  bool closed() const override { return false; }

  Cluster& cluster;
  std::vector<int> running;
};

TEST(Cluster, ASinkRunsOutsideTheLockAndCanEndItsRequest) {
  Metrics metrics;
  Cluster cluster({.vocab_size = kVocabSize,
                   .context = 1000,
                   .max_queue = 1,
                   .timeouts = {.worker_heartbeat = std::chrono::hours(1)}},
                  "model", metrics);
  RecordingStream prefill, decode;
  const WorkerKey prefill_key = cluster.Join(HelloOf("p", cluster::POOL_PREFILL), prefill).value();
  const WorkerKey decode_key = cluster.Join(HelloOf("d", cluster::POOL_DECODE), decode).value();
  const auto sink = std::make_shared<StoppingSink>(cluster);
  cluster.Submit(RequestId{1}, GenerationOf({5, 6, 7}, 10), sink, /*choice=*/0);
  EXPECT_TRUE(prefill.last.has_prefill());
  cluster.Receive(prefill_key, ComputingMessage(1));
  cluster.Receive(decode_key, ReservedMessage(1));
  cluster.Receive(prefill_key, TokensMessage(1, {kThe}));
  EXPECT_THAT(sink->running, testing::ElementsAre(1, 0));
  EXPECT_TRUE(prefill.last.has_cancel());
  EXPECT_TRUE(decode.last.has_cancel());
}

}  // namespace
}  // namespace tandem::server
