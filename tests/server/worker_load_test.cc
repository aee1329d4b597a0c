// How the router's own counts and a worker's heartbeats add up to the load that routing sees.
#include "server/lifecycle/worker_load.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <random>

#include "tests/server/support.h"

namespace tandem::server {
namespace {

WorkerLoad LoadOfTwoRanks() {
  cluster::Hello hello = HelloOf("unit", cluster::POOL_PREFILL);
  hello.set_ranks(2);
  return WorkerLoad(hello);
}

cluster::Heartbeat Progress(double done, double left) {
  cluster::Heartbeat heartbeat;
  heartbeat.set_prompt_work_done(done);
  heartbeat.set_prompt_work_left(left);
  return heartbeat;
}

TEST(WorkerLoad, APromptCountsForWhatItStillNeeds) {
  WorkerLoad load = LoadOfTwoRanks();
  const Placement document{.work = 9000};
  load.Add(document);
  // This one was sent before the worker had the prompt.
  load.OnHeartbeat(Progress(0, 0));
  EXPECT_EQ(load.Unit().work_left, 9000);
  load.OnHeartbeat(Progress(8000, 1000));
  load.Add({.rank = 1, .work = 50});
  EXPECT_EQ(load.Unit().work_left, 1050);
  load.Release(document);
  EXPECT_EQ(load.Unit().work_left, 50);
}

TEST(WorkerLoad, OtherRoutersWorkCountsAndHidesNoneThatIsPlacedLater) {
  WorkerLoad load = LoadOfTwoRanks();
  load.Add({.tokens = 64, .work = 100});
  cluster::Heartbeat heartbeat = Progress(5000, 4100);
  for (const int requests : {3, 1}) heartbeat.add_rank_requests(requests);
  for (const int pages : {10, 2}) heartbeat.add_rank_kv_pages_used(pages);
  load.OnHeartbeat(heartbeat);
  load.Add({.tokens = 128, .work = 200});
  EXPECT_EQ(load.Unit().work_left, 4300);
  EXPECT_EQ(std::pair(load.Rank(0).requests, load.Rank(1).requests), std::pair(4, 1));
  EXPECT_EQ(load.Rank(0).kv_tokens, 12 * 64);
  EXPECT_EQ(load.Rank(1).free_tokens, 62 * 64);
}

TEST(WorkerLoad, NoHeartbeatMakesALoadNegativeOrOutlastsTheNext) {
  using Int = std::numeric_limits<int>;
  const std::array<double, 6> works = {0, 70, -5, 1e300, INFINITY, NAN};
  const std::array counts = {0, 3, -1, Int::max(), Int::min()};
  std::mt19937 random(1);
  const auto any = [&](const auto& values) { return values[random() % values.size()]; };
  WorkerLoad load = LoadOfTwoRanks();
  std::vector<Placement> open;
  for (int i = 0; i < 5000; ++i) {
    cluster::Heartbeat heartbeat = Progress(any(works), any(works));
    heartbeat.set_running(any(counts));
    heartbeat.set_waiting(any(counts));
    heartbeat.set_kv_pages_used(any(counts));
    while (random() % 3 != 0) heartbeat.add_rank_requests(any(counts));
    while (random() % 3 != 0) heartbeat.add_rank_kv_pages_used(any(counts));
    load.OnHeartbeat(heartbeat);
    if (open.empty() || random() % 2 == 0) {
      load.Add(open.emplace_back(Placement{.rank = i % 2, .tokens = i, .work = i}));
    } else {
      load.Release(open.back());
      open.pop_back();
    }
    ASSERT_TRUE(load.Unit().work_left >= 0 && std::isfinite(load.Unit().work_left));
    ASSERT_TRUE(load.Rank(0).requests >= 0 && load.Rank(0).kv_tokens >= 0);
  }
  for (const Placement& placement : open) load.Release(placement);
  load.OnHeartbeat({});
  EXPECT_EQ(load.Unit().work_left, 0);
  EXPECT_EQ(load.Rank(1).requests + load.Rank(1).kv_tokens, 0);
}

}  // namespace
}  // namespace tandem::server
