// The memory plan against all that a GPU holds after its largest steps, scratch memory included.
#include "engine/memory_plan.h"

#include <fstream>

#include "engine/model_identity.h"
#include "tests/cuda/support.h"
#include "tests/engine/support/driver.h"
#include "tests/engine/support/one_of_many.h"
#include "tests/engine/support/scratch_model.h"

namespace tandem::engine {
namespace {

// Returns what the GPU holds beside the weights and the KV cache, as a share of the plan's buffers.
// The rank is one of DeepSeek's prefill unit, with one layer of each kind and `changes` to V3's
// sizes. The emulated GPU skips the kernels.
double HeldShareOfPlan(nlohmann::json changes, int step_tokens) {
  nlohmann::json config = nlohmann::json::parse(std::ifstream("tests/data/sizes/deepseek-v3.json"));
  changes.update(
      {{"num_hidden_layers", 2}, {"first_k_dense_replace", 1}, {"rope_scaling", nullptr}});
  config.update(changes);
  const ScratchModel model(kTinyV3, config);
  const ModelShape shape = ModelShape::Of(ReadIdentifiedConfig(model.path()).value().config);
  OneOfMany group(32);
  const RankSettings rank{.max_step_tokens = step_tokens,
                          .mtp = true,
                          .on_gpu = true,
                          .fp8_kv = true,
                          .kv_memory = uint64_t{3} * 656 * shape.max_positions + (1 << 20),
                          .ranks = 32,
                          .unit = {.group = &group,
                                   .ranks_per_node = 8,
                                   .by_node = true,
                                   .redundant_experts = 32,
                                   .rebalance_source = "checkpoint",
                                   .ample_exchange_bytes = 0}};
  const auto gpu = kernels::cuda::Gpu::Open().value();
  emulator::Control& control = *kernels::cuda::Emulation();
  control.skip_kernels = true;
  control.extra_memory_bytes = uint64_t{24} << 30;
  const uint64_t free = gpu->Usage().free;
  const uint64_t pinned = control.pinned_bytes;
  const auto engine = Engine::Load({.model = model.path(),
                                    .isa = "sm80",
                                    .kv_memory = rank.kv_memory,
                                    .max_step_tokens = step_tokens,
                                    .random_weights = true,
                                    .mtp = true,
                                    .unit = rank.unit})
                          .value();

  // The end of the longest prompt, and then as many tokens of a resumed answer.
  const std::vector<Token> tokens(shape.max_positions);
  const int start = shape.max_positions - 1 - step_tokens;
  const PageLease lease = engine->kv().pool().Reserve(shape.max_positions).value();
  for (const int prompt_length : {shape.max_positions, 1}) {
    for (const int micro_batches : {1, 2}) {
      const SequenceInput sequence{std::span(tokens).first(step_tokens), start, prompt_length,
                                   lease.pages()};
      StepMetadata unit = engine->Describe({.sequences = {&sequence, 1}});
      unit.tokens *= 32;
      unit.micro_batches = micro_batches;
      ThrowIfError(engine->Launch({.sequences = {&sequence, 1}}, unit).value()->Wait().status());
      const DraftRequest request{.tokens = tokens, .block_table = lease.pages()};
      RunDrafter(*engine, {&request, 1});
    }
  }
  // Without NCCL, the exchange's buffers are in pinned host memory.
  const auto held =
      static_cast<double>(free - gpu->Usage().free + control.pinned_bytes - pinned -
                          engine->kv().memory().bytes().size() - engine->info().weight_bytes);
  const double planned = PlanMemory(shape, rank).buffers();
  testing::Test::RecordProperty("held_megabytes", static_cast<int>(held / 1e6));
  testing::Test::RecordProperty("planned_megabytes", static_cast<int>(planned / 1e6));
  return held / planned;
}

class GpuMemoryPlan : public kernels::cuda::OnEachTier {
 protected:
  void SetUp() override {
    OnEachTier::SetUp();
    if (kernels::cuda::Emulation() == nullptr) GTEST_SKIP() << "it needs kernels that are skipped";
  }
};

// The plan also has room for NVIDIA's libraries, which the emulated GPU does without.
TEST_P(GpuMemoryPlan, CoversTheLargestSteps) {
  const double share = HeldShareOfPlan({{"hidden_size", 896},
                                        {"num_attention_heads", 16},
                                        {"q_lora_rank", 256},
                                        {"intermediate_size", 2304},
                                        {"moe_intermediate_size", 256},
                                        {"vocab_size", 2048},
                                        {"max_position_embeddings", 16384}},
                                       2048);
  EXPECT_LE(share, 1);
  EXPECT_GT(share, 0.7);
}

TEST_P(GpuMemoryPlan, LONG_CoversTheLargestStepsOfV3) {
  const double share = HeldShareOfPlan(nlohmann::json::object(), 8192);
  EXPECT_LE(share, 1);
  EXPECT_GT(share, 0.85);
}

INSTANTIATE_TEST_SUITE_P(, GpuMemoryPlan, testing::Values("sm80"), kernels::cuda::TierName);

}  // namespace
}  // namespace tandem::engine
