// Prompts that are spread over a unit's ranks, against a rank that is alone.
#include <atomic>

#include "tests/engine/support/scratch_model.h"
#include "tests/engine/support/spread_prompts.h"
#include "tests/engine/support/unit_driver.h"

namespace tandem::engine {
namespace {

void ExpectSpreadLikeAlone(int ranks, EngineOptions options, uint32_t seed) {
  options.max_step_tokens = 256;
  options.unit.by_node = true;
  EngineOptions plain = options;
  plain.unit = {};
  const auto alone = LoadPoisoned(plain);
  std::mt19937 random(seed);
  std::vector<OwnedPrompt> prompts;
  const int longest = std::min(900, alone->info().max_positions - 2);
  for (const int length : {longest - static_cast<int>(random() % 100), 30, longest / 2, 64}) {
    prompts.push_back({static_cast<int>(random() % ranks),
                       RandomText(random, alone->info().vocab_size, length, 0).tokens});
  }
  std::vector<OwnedPrompt> all_on_one = prompts;
  for (OwnedPrompt& prompt : all_on_one) prompt.owner = 0;
  const ReadPrompts expected = PromptReader(*alone, 0, 1, all_on_one).Run();

  std::atomic<int> guest_tokens = 0;
  RunUnit(ranks, options, [&](int rank, Engine& engine) {
    const ReadPrompts read = PromptReader(engine, rank, ranks, prompts).Run();
    guest_tokens += read.guest_tokens;
    for (size_t i = 0; i < prompts.size(); ++i) {
      if (prompts[i].owner != rank) continue;
      EXPECT_EQ(read.results[i].size(), options.mtp ? 2 : 1);
      EXPECT_EQ(Describe(read.results[i]), Describe(expected.results[i])) << "prompt " << i;
    }
  });
  EXPECT_GT(guest_tokens, 0);
}

TEST(ContextParallelism, GivesTheBitsOfOneRank) {
  const std::pair<int, UnitOptions> units[] = {
      {2, {.overlap = "off"}},
      {3, {.redundant_experts = 4, .rebalance_steps = 1, .overlap = "on"}},
      {4, {.ranks_per_node = 2, .ample_exchange_bytes = 0}},
      {7, {.overlap = "on"}}};
  for (const auto& [ranks, unit] : units) {
    SCOPED_TRACE(ranks);
    ExpectSpreadLikeAlone(ranks, {.model = kTinyV3, .mtp = ranks != 7, .unit = unit}, ranks);
  }
}

TEST(ContextParallelism, ServesGroupedQueryAttentionAndDenseModels) {
  for (const char* name : {"qwen3", "qwen3-moe"}) {
    for (const char* kv_dtype : {"bf16", "fp8"}) {
      SCOPED_TRACE(testing::Message() << name << " " << kv_dtype);
      const ScratchModel model(Generated(name), {{"max_position_embeddings", 1024}});
      ExpectSpreadLikeAlone(3, {.model = model.path(), .kv_dtype = kv_dtype}, 1);
    }
  }
}

}  // namespace
}  // namespace tandem::engine
