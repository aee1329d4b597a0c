// Tests the path from a stream's bytes to a run's statistics.
#include <gmock/gmock.h>

#include <random>

#include "tools/loadgen/report.h"
#include "tools/loadgen/sse_parser.h"

namespace tandem::loadgen {
namespace {

TEST(LoadgenSse, MeanTheSameInAnyPieces) {
  const std::string_view stream =
      ": ping\n\n"
      "data: "
      "{\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}],\"usage\":null}\n\n"
      "data:{\"choices\":[{\"delta\":{\"reasoning_content\":\"é\"}}]}\r\n\r\n"
      "event: message\ndata: {\"choices\":\ndata: [{\"delta\":{\"content\":\"a\"}}]}\n\n"
      "data: {\"choices\":[{\"delta\":{\"content\":null,\"tool_calls\":[]}}],\"error\":null}\n\n"
      "data: {\"choices\":[{\"delta\":{\"tool_calls\":[{}]}}]}\n\n"
      "data: {\"choices\":[{\"text\":\"b\"}]}\n\n"
      "data: {\"usage\":{\"prompt_tokens\":9,\"completion_tokens\":6,"
      "\"prompt_tokens_details\":{\"cached_tokens\":3}}}\n\n"
      "data: [DONE]";
  std::mt19937 random(1);
  for (size_t max = 1; max < 200; ++max) {
    Outcome outcome;
    SseParser events(outcome);
    for (size_t at = 0, size = 0; at < stream.size(); at += size) {
      size = 1 + random() % max;
      ASSERT_TRUE(events.Read(stream.substr(at, size)));
    }
    events.Close();
    ASSERT_TRUE(outcome.finished);
    ASSERT_EQ(outcome.chunks.size(), 4);
    ASSERT_THAT(outcome.Tokens(), testing::FieldsAre(9, 6, 3));
  }
}

TEST(LoadgenSse, AKeepAliveIsNoFirstToken) {
  Outcome outcome;
  EXPECT_TRUE(SseParser(outcome).Read(": keep-alive\n\n: keep-alive\n\n"));
  EXPECT_FALSE(outcome.last_token);
  EXPECT_THAT(outcome.chunks, testing::IsEmpty());
}

TEST(LoadgenSse, AnErrorOfAnyShapeIsAFailure) {
  const std::pair<std::string, const char*> cases[] = {
      {R"({"error":{"message":"a"}})", "a"},
      {R"({"error":"b"})", "b"},
      {R"({"object":"error","message":"c"})", "c"},
      {R"({"choices":[{"finish_reason":"abort"}]})", "the finish reason is abort"},
      {"[1]", "an event is not a JSON object: [1]"},
      {std::string(5 << 20, ' '), "an event is longer than 4 MiB"},
  };
  for (const auto& [data, message] : cases) {
    Outcome outcome;
    EXPECT_FALSE(SseParser(outcome).Read("data: " + data + "\n\n"));
    EXPECT_EQ(outcome.failure.value().message, message);
  }
}

TEST(LoadgenSse, FieldsOfOtherTypesAreIgnored) {
  for (const char* data : {R"({"choices":{"a":1},"usage":[]})", R"({"choices":[7]})",
                           R"({"choices":[{"delta":"a","finish_reason":1,"text":2}]})",
                           R"({"usage":{"prompt_tokens":1e99,"completion_tokens":1}})",
                           R"({"usage":{"prompt_tokens":1,"completion_tokens":-1}})"}) {
    Outcome outcome;
    EXPECT_TRUE(SseParser(outcome).Read(fmt::format("data: {}\n\n", data)));
    EXPECT_FALSE(outcome.last_token || outcome.usage) << data;
  }
}

TEST(LoadgenDistribution, AWeightIsARepeatedSample) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Sample> weighted, repeated;
    for (int i = 0; i <= trial % 9; ++i) {
      const double value = random() % 100;
      const size_t times = 1 + random() % 4;
      weighted.push_back({value, static_cast<double>(times)});
      repeated.insert(repeated.end(), times, {value});
    }
    const double percent = random() % 101;
    ASSERT_EQ(Distribution(weighted).Percentile(percent),
              Distribution(repeated).Percentile(percent));
    ASSERT_EQ(Distribution(weighted).mean(), Distribution(repeated).mean());
  }
}

TEST(LoadgenSummary, OfARunWorkedOutByHand) {
  loadgen::Run run{.start = 100, .end = 110};
  run.outcomes = {
      // This request was sent 1 s late, and each of its later chunks holds two tokens.
      {.requested = {100, 5},
       .planned = 100,
       .sent = 101,
       .chunks = {102, 103, 106},
       .last_token = 106,
       .usage = Usage{100, 5, 60},
       .ended = 106},
      {.requested = {100, 2},
       .planned = 102,
       .sent = 102,
       .chunks = {103, 107},
       .last_token = 107,
       .usage = Usage{100, 2, 0},
       .ended = 107},
      {.planned = 103, .sent = 103, .chunks = {104}, .ended = 108, .failure = Failure{"timeout"}},
      {.planned = 105, .sent = 105},
  };
  const Prices prices{.tokens = {.input_hit = 1e6, .input_miss = 2e6, .output = 1e7},
                      .device_hour = 3600,
                      .devices = 7};
  const Summary summary = Summarize(run, {.ttft = 2000, .tpot = 1000}, prices);
  EXPECT_THAT(std::tie(summary.completed, summary.failed, summary.unfinished),
              testing::FieldsAre(2, 1, 1));
  EXPECT_EQ(summary.concurrency, 2);
  EXPECT_EQ(summary.ttft.mean(), (2000 + 1000) / 2);
  EXPECT_EQ(summary.latency.mean(), (6000 + 5000) / 2);
  EXPECT_EQ(summary.tpot.mean(), (1000 + 4000) / 2);
  EXPECT_EQ(summary.chunk_gap.Percentile(50), 3000);
  EXPECT_EQ(summary.itl.mean(), (500 + 500 + 1500 + 1500 + 4000) / 5);
  EXPECT_EQ(summary.itl.Percentile(50), 1500);
  EXPECT_EQ(summary.hit_ratio, 0.3);
  EXPECT_EQ(summary.good_ratio, 1.0 / 3);
  EXPECT_THAT(summary.cost, testing::FieldsAre(60 + 280 + 70, 70, 1e7, 340.0 / 70));
  EXPECT_EQ(Summarize(run, {.ttft = 1999}, prices).good, 1);
  EXPECT_EQ(Summarize(run, {.tpot = 999}, prices).good, 0);
  EXPECT_EQ(Summarize(run, {}, prices).good, std::nullopt);
}

TEST(LoadgenReport, HoldsOnlyFiniteNumbersWhateverBecameOfTheRequests) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    Report report{.options = {.seed = 1,
                              .targets = {0, 1},
                              .prices = {.device_hour = trial % 2, .devices = 1}}};
    for (int runs = 0; runs <= trial % 2; ++runs) {
      loadgen::Run run{.end = 1};
      for (int i = random() % 4; i > 0; --i) {
        Outcome& outcome = run.outcomes.emplace_back();
        outcome.last_token = random() % 2;
        outcome.chunks.assign(random() % 3, *outcome.last_token);
        if (random() % 4 > 0) outcome.ended = 1;
        if (random() % 4 == 0) outcome.failure = {"cause"};
        if (random() % 4 > 0) outcome.usage = {i % 2, static_cast<int>(random() % 3), 1};
      }
      report.results.push_back(
          {run, Summarize(run, report.options.targets, report.options.prices)});
    }
    for (const std::string& text : {ReportAsText(report), ReportAsHtml(report)}) {
      ASSERT_THAT(text, testing::Not(testing::ContainsRegex("[^a-z](nan|inf)[^a-z]")));
    }
  }
}

}  // namespace
}  // namespace tandem::loadgen
