#include <gmock/gmock.h>

#include <vector>

#include "tests/tools/planner_support.h"

namespace tandem::planner {
namespace {

using testing::HasSubstr;

void ExpectServes(const Pool& pool, const Workload& load, std::optional<double> target_ms) {
  const Hardware& hardware = pool.unit.setup->hardware;
  EXPECT_EQ(pool.units, std::round(pool.units));
  EXPECT_GE(pool.capacity() * hardware.assume.utilization.value, *load.rate * (1 - 1e-9));
  EXPECT_GT(pool.latency_alone, 0);
  EXPECT_GE(pool.latency, pool.latency_alone);
  EXPECT_LE(pool.latency * 1000, target_ms.value_or(1e12));
  EXPECT_LT(pool.memory.weights + pool.memory.buffers + pool.memory.kv, hardware.memory_bytes);
  EXPECT_GE(pool.memory.kv, load.longest * pool.unit.KvBytes());
  // Together the ranks hold every weight.
  const ModelShape& model = pool.unit.setup->model;
  EXPECT_GE(pool.memory.weights * pool.unit.ranks * (1 + 1e-9),
            model.Parameters() * model.weight_bytes);
}

TEST(Plan, KeepsItsGoalsOrSaysWhyItCannot) {
  int served = 0;
  int refused = 0;
  for (int seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    RandomCases random(seed);
    const planner::Setup setup = random.AnySetup();
    const Workload load = random.AnyLoad();
    Goals goals;
    if (random.Coin()) goals.ttft = random.Scale(50, 1e5);
    if (random.Coin()) goals.tpot = random.Scale(5, 500);
    if (random.Coin()) goals.max_batch = random.Int(1, 256);
    const absl::StatusOr<Plan> plan = MakePlan(setup, load, goals);
    if (!plan.ok()) {
      EXPECT_THAT(std::string(Message(plan.status())),
                  testing::ContainsRegex("^(prefill|decode) (does not fit|cannot meet)"));
      ++refused;
      continue;
    }
    ++served;
    ExpectServes(plan->prefill, load, goals.ttft);
    ExpectServes(plan->decode, load, goals.tpot);
    const Pool& decode = plan->decode;
    EXPECT_LE(decode.batch, goals.max_batch.value_or(kMaxBatch));
    EXPECT_GE(decode.memory.kv, decode.batch * (load.decode_context * decode.unit.KvBytes() +
                                                decode.unit.StateBytes()));
    // With one unit fewer, the pool would exceed the planned utilization.
    EXPECT_LT((decode.units - 1) * decode.unit_capacity * setup.hardware.assume.utilization.value,
              *load.rate);
  }
  EXPECT_GT(served, 100);
  EXPECT_GT(refused, 20);
}

TEST(Plan, NoGivenUnitSizeNeedsClearlyFewerDevices) {
  int compared = 0;
  for (int seed = 0; seed < 200; ++seed) {
    RandomCases random(seed);
    const planner::Setup setup = random.AnySetup();
    const Workload load = random.AnyLoad();
    const int ranks = setup.hardware.ranks_per_node * random.Int(1, 3);
    const auto given = MakePlan(setup, load, {.prefill_ranks = ranks, .decode_ranks = ranks});
    if (!given.ok() || setup.model.moe_layers == 0) continue;
    const Plan best = MakePlan(setup, load, {}).value();
    EXPECT_LE(best.decode.devices(), given->decode.devices() * kMinGain) << seed;
    ++compared;
  }
  EXPECT_GT(compared, 20);
}

TEST(Plan, LongPromptsGrowPrefillAndLongAnswersGrowDecode) {
  const planner::Setup setup{kDense, H800()};
  const Plan base = MakePlan(setup, FixedLengthLoad(500, 500, 1000), {}).value();
  const Plan prompts = MakePlan(setup, FixedLengthLoad(2000, 500, 1000), {}).value();
  const Plan answers = MakePlan(setup, FixedLengthLoad(500, 2000, 1000), {}).value();
  EXPECT_GT(prompts.prefill.units, 3.8 * base.prefill.units);
  EXPECT_GT(answers.decode.units, 4 * base.decode.units);
  EXPECT_EQ(answers.prefill.units, base.prefill.units);
}

// The reported bound is the real one: more of that resource gives a smaller pool.
TEST(Plan, NamesTheBoundThatMoreOfWouldLift) {
  struct Case {
    Bound bound;
    Pool Plan::*pool;
    planner::Setup setup;
    Goals goals;
    void (*lift)(Hardware&, Goals&);
  };
  const planner::Setup dense{kDense, H800()};
  planner::Setup slow_network{kV3, H800()};
  slow_network.hardware.network_bandwidth = 10e9;
  const std::vector<Case> cases = {
      {Bound::kCompute,
       &Plan::prefill,
       dense,
       {},
       [](Hardware& hardware, Goals&) { hardware.bf16_flops *= 2; }},
      {Bound::kMemoryBandwidth,
       &Plan::decode,
       dense,
       {.max_batch = 8},
       [](Hardware& hardware, Goals&) { hardware.memory_bandwidth *= 2; }},
      {Bound::kKvMemory,
       &Plan::decode,
       dense,
       {.kv_memory = 2e9},
       [](Hardware&, Goals& goals) { goals.kv_memory = 4e9; }},
      {Bound::kLatencyTarget,
       &Plan::decode,
       dense,
       {.tpot = 8},
       [](Hardware&, Goals& goals) { goals.tpot = 16; }},
      {Bound::kNetwork,
       &Plan::prefill,
       slow_network,
       {.prefill_ranks = 32},
       [](Hardware& hardware, Goals&) { hardware.network_bandwidth *= 2; }},
  };
  const Workload load = FixedLengthLoad(2000, 500, 10000);
  for (Case each : cases) {
    SCOPED_TRACE(BoundName(each.bound));
    const Pool before = MakePlan(each.setup, load, each.goals).value().*each.pool;
    EXPECT_EQ(before.bound, each.bound);
    each.lift(each.setup.hardware, each.goals);
    EXPECT_LT((MakePlan(each.setup, load, each.goals).value().*each.pool).devices(),
              0.7 * before.devices());
  }
}

TEST(Plan, PrefillsWaitIsThatOfASimulatedQueue) {
  const planner::Setup setup{kDense, H800()};
  for (const double rate : {10.0, 50.0, 120.0}) {
    const Pool pool =
        MakePlan(setup, FixedLengthLoad(2048, 1, rate), {.chunk_tokens = 2048}).value().prefill;
    std::mt19937 random(1);
    std::exponential_distribution<double> gap(rate);
    std::vector<double> free_at(static_cast<size_t>(pool.units));
    constexpr int kRequests = 200'000;
    double now = 0;
    double waited = 0;
    for (int request = 0; request < kRequests; ++request) {
      now += gap(random);
      double& soonest = *std::ranges::min_element(free_at);
      waited += std::max(soonest - now, 0.0) / kRequests;
      soonest = std::max(soonest, now) + pool.step.total;
    }
    EXPECT_NEAR(pool.latency - pool.latency_alone, waited, 0.15 * waited) << rate;
  }
}

TEST(Plan, ATightFirstTokenBuysIdlePrefillUnits) {
  const planner::Setup setup{kDense, H800()};
  const Workload load = FixedLengthLoad(2048, 1, 50);
  const Pool relaxed = MakePlan(setup, load, {}).value().prefill;
  const double target = relaxed.latency_alone * 1000 * 1.01;
  const Pool tight = MakePlan(setup, load, {.ttft = target}).value().prefill;
  EXPECT_GT(tight.units, relaxed.units);
  EXPECT_EQ(tight.bound, Bound::kLatencyTarget);
  EXPECT_THAT(std::string(Message(MakePlan(setup, load, {.ttft = 1}).status())),
              HasSubstr("prefill cannot meet --ttft-target 1: at best"));
}

}  // namespace
}  // namespace tandem::planner
