// The memory plan against what an engine allocates, and the refusal of what does not fit.
#include <fstream>

#include "engine/memory_check.h"
#include "engine/model_identity.h"
#include "tests/engine/support/driver.h"
#include "tests/engine/support/one_of_many.h"
#include "tests/engine/support/scratch_model.h"

namespace tandem::engine {
namespace {

nlohmann::json V3Config() {
  return nlohmann::json::parse(std::ifstream("tests/data/sizes/deepseek-v3.json"));
}

ModelShape ShapeIn(const std::filesystem::path& folder) {
  return ModelShape::Of(ReadIdentifiedConfig(folder).value().config);
}

ModelShape V3Shape() {
  const ScratchModel model;
  model.Write("config.json", V3Config().dump());
  return ShapeIn(model.path());
}

// DeepSeek's prefill unit.
RankSettings V3Prefill() {
  return {.max_step_tokens = 8192,
          .mtp = true,
          .on_gpu = true,
          .fp8_kv = true,
          .ranks = 32,
          .unit = {.ranks_per_node = 8, .by_node = true, .redundant_experts = 32}};
}

TEST(MemoryPlan, V3OnThirtyTwoRanksTakesAtMost12GigabytesOfBuffers) {
  const MemoryPlan plan = PlanMemory(V3Shape(), V3Prefill());
  RecordProperty("megabytes", static_cast<int>(plan.buffers() / 1e6));
  EXPECT_LE(plan.buffers(), 12e9);
}

TEST(MemoryPlan, IsWhatAnEngineAllocates) {
  std::mt19937 random(1);
  const auto one_of = [&]<typename T>(std::initializer_list<T> values) {
    return values.begin()[random() % values.size()];
  };
  for (int round = 0; round < 24; ++round) {
    const std::string model = one_of(
        {std::string(kTinyV3), std::string(kTinyV3), Generated("qwen3-moe"), Generated("qwen3")});
    const int ranks = one_of({1, 2, 8, 32});
    OneOfMany group(ranks);
    const RankSettings rank{.max_step_tokens = one_of({1024, 8192}),
                            .mtp = model == kTinyV3 && round % 2 == 0,
                            .fp8_kv = round % 3 == 0,
                            .kv_memory = 8 << 20,
                            .ranks = ranks,
                            .unit = {.group = ranks > 1 ? &group : nullptr,
                                     .ranks_per_node = one_of({1, 2, 8}),
                                     .by_node = one_of({true, true, false}),
                                     .redundant_experts = one_of({0, 8}),
                                     .rebalance_steps = one_of({0, 1000}),
                                     .rebalance_source = "checkpoint",
                                     .overlap = one_of({"auto", "off"}),
                                     .dispatch_dtype = one_of({"auto", "fp8"}),
                                     .ample_exchange_bytes = one_of({0, 64 << 20})}};
    const auto engine = Engine::Load({.model = model,
                                      .device = "cpu",
                                      .threads = 1,
                                      .kv_dtype = rank.fp8_kv ? "fp8" : "bf16",
                                      .kv_memory = rank.kv_memory,
                                      .max_step_tokens = rank.max_step_tokens,
                                      .mtp = rank.mtp,
                                      .unit = rank.unit})
                            .value();
    const MemoryPlan plan = PlanMemory(ShapeIn(model), rank);
    EXPECT_NEAR(engine->info().buffer_bytes / plan.allocated(), 1, 0.01) << round << " " << model;
  }
}

TEST(MemoryCheck, NamesTheSizesAndFlagsThatFit) {
  const ModelShape v3 = V3Shape();
  RankSettings rank = V3Prefill();
  EXPECT_EQ(CheckMemory(v3, rank, 64, {80e9}), absl::OkStatus());

  const DeviceRoom room{.free = 56e9, .kept_free = 5.6e9};
  const absl::Status status = CheckMemory(v3, rank, 64, room);
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(
      std::string(Message(status)),
      testing::MatchesRegex(
          "not enough memory: a rank needs 4[0-9.]+ GiB .3[0-9.]+ GiB of weights, [0-9.]+ "
          "GiB of buffers for steps of 8192 tokens, and 2.5 MiB for one page of KV., and "
          "the GPU has 52.2 GiB free, of which 46.9 GiB are within nine tenths of its "
          "--device-share; it would fit with --kv-memory 2GiB, or with --chunk-tokens 2048, "
          "or with --ranks 64"));
  rank.max_step_tokens = 2048;
  EXPECT_EQ(CheckMemory(v3, rank, 64, room), absl::OkStatus());

  rank.kv_memory = uint64_t{40} << 30;
  EXPECT_THAT(std::string(Message(CheckMemory(v3, rank, 64, {80e9}))),
              testing::HasSubstr("it would fit with --kv-memory 16GiB"));
  EXPECT_THAT(std::string(Message(CheckMemory(v3, rank, 64, {8e9}))),
              testing::HasSubstr("no one flag makes it fit"));
}

TEST(MemoryCheck, CountsWeightsThatAreSharedAlreadyAsPresent) {
  const ModelShape v3 = V3Shape();
  const RankSettings alone{.max_step_tokens = 64};
  EXPECT_FALSE(CheckMemory(v3, alone, 64, {.free = 100e9}).ok());
  EXPECT_TRUE(CheckMemory(v3, alone, 64, {.free = 100e9, .shared = 700e9}).ok());
}

// The folder has tiny-v3's tensors, so reading any of them would fail with another error.
TEST(MemoryCheck, ComesBeforeAnyWeightIsRead) {
  nlohmann::json huge = V3Config();
  huge["n_routed_experts"] = 1024;
  huge["moe_intermediate_size"] = 16384;
  const ScratchModel model(kTinyV3, huge);
  const EngineOptions options{.model = model.path(), .device = "cpu"};
  EXPECT_THAT(Engine::Load(options), FailsWith("not enough memory: a rank needs"));
  EXPECT_TRUE(absl::IsResourceExhausted(Engine::CheckFits(options, 2)));
}

}  // namespace
}  // namespace tandem::engine
