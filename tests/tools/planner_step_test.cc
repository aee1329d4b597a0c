#include <gmock/gmock.h>

#include <vector>

#include "tests/tools/planner_support.h"
#include "tools/planner/inputs.h"
#include "tools/planner/traffic.h"

namespace tandem::planner {
namespace {

TEST(PlanModel, HasV3sPublishedSizes) {
  Notes notes;
  const ModelShape read = ReadModel("tests/data/sizes/deepseek-v3.json", "stored", notes).value();
  EXPECT_EQ(read.layers * read.KvBytes(/*fp8=*/false), 70272);
  // FlashMLA's bytes per token, and its FLOPs per head.
  EXPECT_EQ(read.KvBytes(/*fp8=*/true), 656);
  EXPECT_EQ(kV3.AttentionFlops(/*prefill=*/false), 128 * 2176);
  EXPECT_EQ(kV3.Mlp(kV3.moe_intermediate_size).weights, 44'040'192);
  // The checkpoint's parameter count, without the norms and the routers' biases.
  EXPECT_EQ(kV3.Parameters(), 671'026'419'200 - 61 * (2 * 7168 + 1536 + 512) - 7168 - 58 * 256);
}

TEST(PlanTraffic, TheAllToAllRuleGivesDeepSeeksFigures) {
  ModelShape rounded = kV3;
  rounded.hidden_size = 7000;
  const AllToAll infiniband = AllToAllRule(rounded, 32, /*fp8_dispatch=*/true, 50e9);
  EXPECT_NEAR(infiniband.all_to_all_seconds, 120.96e-6, 0.005e-6);
  EXPECT_NEAR(infiniband.step_seconds, 14.76e-3, 0.005e-3);
  EXPECT_NEAR(AllToAllRule(rounded, 32, /*fp8_dispatch=*/true, 900e9).step_seconds, 0.82e-3,
              0.005e-3);
}

TEST(PlanTraffic, AnAllToAllTakesAboutAsLongAsDeepEpMeasured) {
  const planner::Setup setup{kV3, H800(), /*fp8_kv=*/false, /*fp8_dispatch=*/true};
  // Microseconds for 128 tokens: the dispatch plus the combine.
  for (const auto& [ranks, measured] :
       {std::pair(32, 155 + 273), {64, 173 + 314}, {128, 192 + 369}}) {
    EXPECT_NEAR(LayerCommunicationSeconds({&setup, /*prefill=*/false, ranks}, 128) * 1e6, measured,
                0.1 * measured);
  }
}

TEST(PlanUnit, HoldsTheExpertsThatDeepSeeksRanksDo) {
  const planner::Setup setup{.model = kV3, .hardware = H800(), .redundant_experts = 32};
  EXPECT_EQ((Unit{&setup, /*prefill=*/true, 32}).ExpertsPerRank(), 9);
  EXPECT_EQ((Unit{&setup, /*prefill=*/false, 144}).ExpertsPerRank(), 2);
}

TEST(PlanStep, NeverBeatsThePeakAndNeverGainsFromMoreWorkOrLessHardware) {
  for (int seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    RandomCases random(seed);
    const planner::Setup setup = random.AnySetup();
    Unit unit{&setup, random.Coin(), 1 << random.Int(0, 5)};
    unit.overlap = unit.expert_parallel() && random.Coin();
    const double tokens = random.Int(1, 4096);
    const double context = random.Scale(1, 1e5);
    const StepWork work{tokens, tokens, context, tokens * context, tokens};
    const double seconds = TimeStep(unit, work).total;

    const ModelShape& model = setup.model;
    const double unused = 1.0 * model.moe_layers * (model.experts - model.top_k) * 3 *
                              model.hidden_size * model.moe_intermediate_size +
                          model.LmHeadWeights();
    const double used = (model.Parameters() - unused) / unit.tp_size();
    EXPECT_GT(seconds, used / setup.hardware.memory_bandwidth);
    EXPECT_GT(seconds,
              2 * tokens * used / std::max(setup.hardware.fp8_flops, setup.hardware.bf16_flops));

    const double doubled =
        TimeStep(unit, {2 * tokens, 2 * tokens, context, 2 * work.read, 2 * tokens}).total;
    EXPECT_GT(doubled, seconds);
    EXPECT_LE(doubled, 2 * seconds * (1 + 1e-12));

    for (double Hardware::*rate :
         {&Hardware::memory_bandwidth, &Hardware::bf16_flops, &Hardware::fp8_flops,
          &Hardware::node_bandwidth, &Hardware::network_bandwidth}) {
      planner::Setup slower = setup;
      slower.hardware.*rate /= 2;
      unit.setup = &slower;
      EXPECT_GE(TimeStep(unit, work).total, seconds * (1 - 1e-12));
      EXPECT_LE(TimeStep(unit, work).total, 2 * seconds * (1 + 1e-12));
      unit.setup = &setup;
    }
  }
}

TEST(PlanWorkload, ContextsAreThoseOfCountingTokenByToken) {
  RandomCases random(1);
  std::vector<Request> requests;
  double computed = 0;
  double attended_in_prefill = 0;
  double written = 0;
  double attended_in_decode = 0;
  for (int i = 0; i < 200; ++i) {
    const int input = static_cast<int>(random.Scale(2, 5000));
    const int cached = random.Int(0, input - 1);
    const int output = static_cast<int>(random.Scale(1, 2000));
    requests.push_back({1.0 * input, 1.0 * cached, 1.0 * output});
    for (int position = cached; position < input + output; ++position) {
      (position < input ? computed : written) += 1;
      (position < input ? attended_in_prefill : attended_in_decode) += position + 0.5;
    }
  }
  const Workload load = ObservedWorkload(requests);
  EXPECT_NEAR(load.computed(), computed / 200, 1e-6);
  EXPECT_NEAR(load.prefill_context, attended_in_prefill / computed, 1e-6);
  EXPECT_NEAR(load.decode_context, attended_in_decode / written, 1e-6);
}

TEST(PlanWorkload, ADescriptionEqualsRequestsThatFitIt) {
  std::vector<Request> requests;
  for (const double input : {400, 1600}) {
    for (const double output : {50, 150}) requests.push_back({input, input / 4, output});
  }
  const Workload observed = ObservedWorkload(requests);
  const Workload described = DescribedWorkload({1000, 0.6}, {100, 0.5}, 0.25);
  for (double Workload::*figure :
       {&Workload::input, &Workload::cached, &Workload::output, &Workload::prefill_context,
        &Workload::decode_context, &Workload::spread}) {
    EXPECT_NEAR(described.*figure, observed.*figure, 1e-9);
  }
}

}  // namespace
}  // namespace tandem::planner
