// Tokens and devices' time, from requests and heartbeats to the metrics.
#include <gmock/gmock.h>

#include "server/frontend/prompt_tally.h"
#include "server/lifecycle/pool_report.h"
#include "tests/server/support.h"

namespace tandem::server {
namespace {

class Accounts : public testing::Test {
 protected:
  void Join(WorkerKey key, cluster::Pool pool, int ranks) {
    cluster::Hello hello = HelloOf(std::to_string(static_cast<int>(key)), pool);
    hello.set_ranks(ranks);
    hello.set_device_hour_price(2);
    ASSERT_TRUE(dispatcher.Join(key, hello, Time()).ok());
  }
  void SendHeartbeat(WorkerKey key, double uptime, double share, double busy = 0) {
    cluster::WorkerMessage message;
    cluster::Heartbeat& heartbeat = *message.mutable_heartbeat();
    heartbeat.set_uptime_seconds(uptime);
    heartbeat.set_share_seconds(share);
    heartbeat.mutable_work()->set_busy_seconds(busy);
    dispatcher.Receive(key, message, Time());
  }
  double OfPool(const std::string& name, const std::string& pool) {
    return ReadMetric(metrics, fmt::format("tandem_{}{{pool=\"{}\"}}", name, pool));
  }

  // DeepSeek-R1's prices in February 2025.
  Metrics metrics{{.input_hit = 0.14, .input_miss = 0.55, .output = 2.19}};
  Dispatcher dispatcher{{.vocab_size = kVocabSize, .context = 1000, .max_queue = 2}, metrics};
};

// DeepSeek's account of 27 February 2025: 226.75 nodes of 8 GPUs at $2 an hour, 608B input tokens
// of which 342B were cached, and 168B output tokens. It gives $87,072, $562,027 and 545%.
TEST_F(Accounts, DeepSeeksDay) {
  Join(WorkerKey{1}, cluster::POOL_PREFILL, 764);
  Join(WorkerKey{2}, cluster::POOL_DECODE, 1814 - 764);
  for (int hour = 1; hour <= 24; ++hour) {
    for (const WorkerKey key : {WorkerKey{1}, WorkerKey{2}}) SendHeartbeat(key, 3600 * hour, 3600);
  }
  for (int part = 0; part < 1000; ++part) {
    metrics.CountPrompt(608'000'000, /*cached_tokens=*/342'000'000);
    metrics.CountFirstToken(168'000'000, {}, 0);
  }
  EXPECT_NEAR(OfPool("cost_dollars_total", "prefill") + OfPool("cost_dollars_total", "decode"),
              87'072, 0.005);
  // The published counts of tokens are rounded to a billion.
  EXPECT_NEAR(ReadMetric(metrics, "tandem_revenue_dollars_total"), 562'027, 100);
  EXPECT_NEAR(ReadMetric(metrics, "tandem_cost_profit_margin_ratio"), 5.45, 0.01);
}

TEST_F(Accounts, ARouterCountsItsShareOfWhatCameAfterItsFirstHeartbeat) {
  Join(WorkerKey{1}, cluster::POOL_DECODE, 4);
  SendHeartbeat(WorkerKey{1}, /*uptime=*/1000, /*share=*/1, /*busy=*/3000);
  SendHeartbeat(WorkerKey{1}, /*uptime=*/1010, /*share=*/5, /*busy=*/3030);
  EXPECT_EQ(OfPool("device_seconds_total", "decode"), 24);
  EXPECT_EQ(OfPool("busy_device_seconds_total", "decode"), 15);
}

TEST_F(Accounts, LoadingTimeIsPaidForButDoesNotRaiseTheHourlyCost) {
  PoolReport report;
  report.Record(metrics.totals(), Time());
  Join(WorkerKey{1}, cluster::POOL_DECODE, 1);
  SendHeartbeat(WorkerKey{1}, /*uptime=*/1770, /*share=*/1770);
  SendHeartbeat(WorkerKey{1}, /*uptime=*/1800, /*share=*/30);
  EXPECT_NEAR(OfPool("cost_dollars_total", "decode"), 1, 1e-9);
  v1::GetStatusResponse status;
  report.Write({}, metrics.totals(), Time() + std::chrono::seconds(30), status);
  EXPECT_NEAR(status.pools(1).cost_dollars_per_hour(), 2, 1e-9);
}

TEST(PromptTally, CountsWhatTheChoiceThatComputedThePromptFoundCached) {
  PromptTally tally(3);
  EXPECT_FALSE(tally.Report(99));
  EXPECT_FALSE(tally.Report(64));
  EXPECT_EQ(tally.Report(std::nullopt), 64);
  EXPECT_FALSE(PromptTally(1).Report(std::nullopt));
}

TEST(PoolReport, IsOfTheLastMinute) {
  PoolReport report;
  Totals totals{.revenue = 0};
  Time now;
  for (int second = 0; second < 200; ++second) {
    now += std::chrono::seconds(1);
    totals.pools[1].tokens += second < 100 ? 7 : 500;
    totals.pools[1].device_seconds += 4;
    totals.pools[1].busy_seconds += 3;
    totals.pools[1].cost += 0.001;
    *totals.revenue += 0.003;
    report.Record(totals, now);
  }
  v1::GetStatusResponse status;
  report.Write({}, totals, now, status);
  EXPECT_FALSE(status.pools(0).has_cost_dollars_per_million_tokens());
  EXPECT_EQ(status.pools(1).tokens_per_second(), 500);
  EXPECT_EQ(status.pools(1).busy_ratio(), 0.75);
  EXPECT_NEAR(status.pools(1).cost_dollars_per_hour(), 3.6, 1e-9);
  EXPECT_NEAR(status.pools(1).cost_dollars_per_million_tokens(), 2, 1e-9);
  EXPECT_NEAR(status.cost_profit_margin_ratio(), 2, 1e-9);
}

}  // namespace
}  // namespace tandem::server
