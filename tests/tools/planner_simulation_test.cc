#include <gmock/gmock.h>

#include <numeric>

#include "tests/tools/planner_support.h"
#include "tools/planner/simulation/expert_loads.h"
#include "tools/planner/simulation/saturation.h"
#include "tools/planner/traffic.h"

namespace tandem::planner {
namespace {

constexpr int kAmplePages = 4000;

Deployment SingleRanks(const planner::Setup& setup, int chunk_tokens, int max_batch) {
  return {{.unit = {&setup, /*prefill=*/true}, .batch = chunk_tokens, .kv_pages = kAmplePages},
          {.unit = {&setup, /*prefill=*/false}, .batch = max_batch, .kv_pages = kAmplePages}};
}

double MeanTtftOf(const ClusterRun& run) {
  double sum = 0;
  for (const RequestOutcome& outcome : run.outcomes) sum += outcome.ttft();
  return sum / static_cast<double>(run.outcomes.size());
}

TEST(PlanTraffic, APrefillTokenOfV3CrossesWithAtMost62KB) {
  const planner::Setup setup{kV3, H800(), /*fp8_kv=*/true, /*fp8_dispatch=*/true};
  // Of the 70 ways to choose 4 of 8 groups, 55 have one on a given node. Three nodes are others.
  const double bytes = 3 * 55.0 / 70 * 7504 + 0.75 * 4 * 14336;
  EXPECT_NEAR(AllToAllBytes({&setup, /*prefill=*/true, 32}).across, bytes, 1);
  EXPECT_EQ(AllToAllBytes({&setup, /*prefill=*/true, 8}).across, 0);
}

TEST(UnitStep, LastsAsLongAsItsSlowestRankNeeds) {
  const planner::Setup setup{kV3, H800(), /*fp8_kv=*/true, /*fp8_dispatch=*/true};
  const Unit unit{&setup, /*prefill=*/true, 32};
  const ExpertShares even{std::vector<double>(32, 1)};
  const StepWork usual{.tokens = 2048, .context = 1024, .read = 2048};
  UnitWork work = {std::vector(32, usual)};
  const UnitStepTime equal = TimeUnitStep(unit, work, even);
  EXPECT_NEAR(equal.slowest / equal.mean, 1, 1e-9);
  EXPECT_NEAR(equal.step.total / TimeStep(unit, usual).total, 1, 1e-9);

  work[0][7].context += 100000;
  work[0][7].read += 100000;
  const UnitStepTime unequal = TimeUnitStep(unit, work, even);
  // FlashMLA's 580 TFLOPS, for 640 FLOPs of each head and pair, and DeepGEMM's 1,124 for 262,144 of
  // each head and position.
  const double added = 61 * 128 * 1e5 * (2048 * 640 / 580e12 + 262144 / 1124e12);
  EXPECT_NEAR(unequal.slowest - equal.slowest, added, 0.01 * added);
  EXPECT_NEAR(unequal.mean - equal.mean, added / 32, 0.01 * added / 32);
  EXPECT_GT(unequal.step.total - equal.step.total, added);
}

TEST(UnitStep, DoesNotWaitForOneRanksKvTransfer) {
  const planner::Setup setup{kV3, H800(), /*fp8_kv=*/true, /*fp8_dispatch=*/true};
  const Unit unit{&setup, /*prefill=*/false, 144};
  const ExpertShares even{std::vector<double>(144, 1)};
  UnitWork work = {std::vector(144, StepWork{64, 64, 1000, 64000})};
  const double usual = TimeUnitStep(unit, work, even).step.network;
  // These 4 GB take a link of 40 GB/s 0.1 s.
  work[0][0].transferred = 100000;
  EXPECT_NEAR(TimeUnitStep(unit, work, even).step.network, 2 * usual, 1e-9);
  for (StepWork& rank : work[0]) rank.transferred = 100000;
  EXPECT_GT(TimeUnitStep(unit, work, even).step.total, 0.1);
}

TEST(SimulatedExperts, AreEvenedOutOnlyByRebalancing) {
  const planner::Setup setup{.model = kV3, .hardware = H800(), .redundant_experts = 32};
  const auto busiest_later = [&](int rebalance_steps) {
    ExpertLoads experts({&setup, /*prefill=*/false, 32},
                        {.rebalance_steps = rebalance_steps, .expert_drift = 1000});
    for (int step = 0; step < 300; ++step) experts.ForStep(10.0 * step, 1000);
    const ExpertShares& shares = experts.ForStep(3000, 1000);
    EXPECT_NEAR(std::reduce(shares.of_rank.begin(), shares.of_rank.end()), 32, 1e-6);
    return shares.busiest;
  };
  EXPECT_GT(busiest_later(0), 1.35);
  EXPECT_GT(busiest_later(1000000), 1.35);
  EXPECT_LT(busiest_later(4), 1.2);
}

// One prompt fills one step, so the rank is an M/D/1 queue. Its mean wait is that of Pollaczek and
// Khinchine: utilization / (2 × (1 - utilization)) service times.
TEST(SimulatedCluster, OnePrefillRankQueuesAsTheoryHasIt) {
  planner::Setup setup{kDense, H800()};
  setup.hardware.gpu = false;
  const Deployment deployment = SingleRanks(setup, 512, 64);
  const Load load = DrawnLoad({512}, {1}, 0, 1000, 20000);
  const double service = SimulateCluster(deployment, {load[0]}).value().outcomes[0].ttft();
  EXPECT_NEAR(SaturatePrefill(deployment, Repeated(load, 50)).value().requests_per_second * service,
              1, 1e-6);
  for (const double utilization : {0.3, 0.7}) {
    const ClusterRun run =
        SimulateCluster(deployment, Stretched(load, service / utilization), {.prefill_only = true})
            .value();
    const double wait = utilization / (2 * (1 - utilization));
    EXPECT_NEAR(MeanTtftOf(run) / service - 1, wait, 0.1 * wait);
  }
}

TEST(SimulatedCluster, DecodeKeepsUpBelowItsSaturationRateAndNotAboveIt) {
  const planner::Setup setup{kDense, H800()};
  Deployment deployment = SingleRanks(setup, 2048, 8);
  deployment.decode.units = 2;
  const Load load = DrawnLoad({100, 0.5}, {100, 0.5}, 0, 1000, 1000);
  const double saturation =
      RunDecodeSteadily(deployment.decode, {}, load, 8, 4000).requests_per_second;
  const auto rate_served = [&](double share) {
    const ClusterRun run =
        SimulateCluster(deployment, Stretched(load, 1 / (share * saturation))).value();
    return 1000 / std::ranges::max(run.outcomes, {}, &RequestOutcome::ended).ended / saturation;
  };
  EXPECT_NEAR(rate_served(0.7), 0.7, 0.05);
  EXPECT_NEAR(rate_served(1.5), 1, 0.08);
}

TEST(SimulatedCluster, APromptFollowsItsPrefixUntilThatIsEvicted) {
  const planner::Setup setup{kDense, H800()};
  Deployment deployment = SingleRanks(setup, 2048, 8);
  deployment.prefill.units = 4;
  const Load load = {{0, 1100, 1, {1, 2, 3}}, {1, 1100, 1, {4, 5, 6}}, {2, 1100, 1, {1, 2, 7}}};
  const ClusterRun run = SimulateCluster(deployment, load).value();
  EXPECT_EQ(run.outcomes[2].unit, run.outcomes[0].unit);
  EXPECT_EQ(run.outcomes[2].cached_tokens, 1024);
  EXPECT_EQ(SimulateCluster(deployment, Repeated(load, 4)).value().outcomes[3].cached_tokens, 0);
  deployment.prefill.units = 1;
  deployment.prefill.kv_pages = PagesFor(1101);
  EXPECT_EQ(SimulateCluster(deployment, load).value().outcomes[2].cached_tokens, 0);
}

TEST(SimulatedCluster, EveryRequestEndsHoweverTightTheMemoryIs) {
  int preemptions = 0;
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    RandomCases random(seed);
    const planner::Setup setup{kV3, H800(), true, true, random.Int(0, 32)};
    Load load = DrawnLoad({random.Scale(1, 2000), 1}, {random.Scale(1, 200), 1}, 0, 6000, 60);
    for (TimedRequest& request : load) {
      for (int at = 0; at < request.input; at += tools::kTraceBlockTokens) {
        request.blocks.push_back(random.Int(0, 1));
      }
    }
    load = Stretched(load, random.Scale(1e-4, 1));
    Deployment deployment{.conditions = {static_cast<uint64_t>(seed), random.Int(0, 300)}};
    const int drafts = random.Int(0, 2);
    for (PoolLayout* pool : {&deployment.prefill, &deployment.decode}) {
      const int ranks = 1 << random.Int(0, 4);
      *pool = {.unit = {&setup, pool == &deployment.prefill, ranks, ranks > 1, drafts},
               .units = random.Int(1, 2),
               .batch = 16 << random.Int(0, 6),
               .auto_overlap = random.Coin(),
               .auto_drafts = drafts > 0 && random.Coin(),
               .kv_pages = PagesFor(LongestRequest(load)) * random.Int(1, 2)};
    }
    const absl::StatusOr<ClusterRun> run = SimulateCluster(deployment, load);
    ASSERT_TRUE(run.ok()) << run.status();
    preemptions += run->preemptions;
    for (size_t i = 0; i < load.size(); ++i) {
      const RequestOutcome& outcome = run->outcomes[i];
      EXPECT_EQ(outcome.arrived, load[i].time);
      EXPECT_GT(outcome.first_token, outcome.arrived);
      EXPECT_EQ(outcome.ended > outcome.first_token, load[i].output > 1);
      EXPECT_LT(outcome.cached_tokens, load[i].input);
    }
    EXPECT_GE(run->prefill.imbalance(), 1 - 1e-9);
    EXPECT_GE(run->prefill.sums.step.total, run->prefill.sums.slowest * (1 - 1e-9));
  }
  EXPECT_GT(preemptions, 0);
}

}  // namespace
}  // namespace tandem::planner
