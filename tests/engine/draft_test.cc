// The MTP drafter over batches and chunks. tiny_v3_test.cc compares its drafts with transformers'.
#include "tests/engine/support/driver.h"
#include "tests/engine/support/scratch_model.h"

namespace tandem::engine {
namespace {

constexpr int kMaxTestDrafts = 3;

// Each text's last drafts. A text's last token follows its prompt, and goes only to the MTP layer.
std::vector<std::string> LastDrafts(Engine& engine, std::span<const Text> texts, int chunk) {
  std::vector<PageLease> leases;
  leases.reserve(texts.size());
  for (const Text& text : texts) {
    leases.push_back(engine.kv().pool().Reserve(text.size() + kMaxTestDrafts).value());
  }
  std::vector<Sampled> all;
  std::vector<Sampled> results;
  for (int start = 0; start < texts.back().prompt_length; start += chunk) {
    std::vector<SequenceInput> steps;
    std::vector<DraftRequest> drafts;
    for (size_t i = 0; i < texts.size(); ++i) {
      const int length = texts[i].prompt_length;
      const int count = std::min(chunk, length - start);
      if (count <= 0) continue;
      const std::span tokens(texts[i].tokens);
      drafts.push_back({static_cast<int>(steps.size()),
                        tokens.first(start + 1 + count),
                        leases[i].pages(),
                        start + count == length ? 1 + length % kMaxTestDrafts : 0,
                        {.params = {.seed = static_cast<uint64_t>(length)}, .top_logprobs = 2}});
      steps.push_back({tokens.subspan(start, count), start, length, leases[i].pages()});
    }
    RunStep(engine, {steps, kMaxTestDrafts});
    results = RunDrafter(engine, drafts);
    all.insert(all.end(), results.begin(), results.end());
  }
  return Describe(all);
}

TEST(Draft, BatchChunksAndThreadsChangeNoBitOfADraft) {
  std::mt19937 random(2);
  std::vector<Text> texts;
  for (const int length : {1, 2, 62, 63, 64, 131}) {
    texts.push_back(RandomText(random, 1024, length + 1, length));
  }
  for (const std::string kv_dtype : {"bf16", "fp8"}) {
    EngineOptions options{.model = kTinyV3, .threads = 1, .kv_dtype = kv_dtype, .mtp = true};
    const auto alone = LoadPoisoned(options);
    std::vector<std::string> expected;
    for (const Text& text : texts) {
      std::ranges::move(LastDrafts(*alone, {&text, 1}, 512), std::back_inserter(expected));
    }
    ASSERT_EQ(expected.size(), 14);
    ASSERT_THAT(expected, testing::Each(testing::Not(testing::HasSubstr("nan"))));
    options.threads = 3;
    for (const int chunk : {1, 7, 64, 131}) {
      EXPECT_EQ(LastDrafts(*LoadPoisoned(options), texts, chunk), expected)
          << kv_dtype << " in chunks of " << chunk;
    }
  }
}

TEST(Draft, TheMtpLayerAddsOneCacheGroupAndChangesNothingElse) {
  const auto with = LoadPoisoned({.model = kTinyV3, .mtp = true});
  const auto without = LoadPoisoned({.model = kTinyV3});
  EXPECT_TRUE(with->drafter());
  EXPECT_FALSE(without->drafter());
  EXPECT_EQ(with->kv().layout().size(), 4);
  EXPECT_EQ(with->kv().layout().target_groups(), 3);
  EXPECT_EQ(without->kv().layout().size(), 3);
  EXPECT_EQ(with->kv().layout().format(), without->kv().layout().format());
  EXPECT_EQ(with->info().fingerprint, without->info().fingerprint);
  std::mt19937 random(3);
  const Text text = RandomText(random, 1024, 20, 10);
  EXPECT_EQ(Describe(Score(*with, text, 3)), Describe(Score(*without, text, 3)));
}

TEST(Draft, AModelWithoutTheLayerLoadsWithoutIt) {
  EXPECT_FALSE(LoadPoisoned({.model = Generated("kimi-k2"), .mtp = true})->drafter());
  EXPECT_FALSE(LoadPoisoned({.model = Generated("qwen3"), .mtp = true})->drafter());
  // Fine-tuned checkpoints often drop the layer and keep the setting.
  const ScratchModel announced(Generated("kimi-k2"), {{"num_nextn_predict_layers", 1}});
  EXPECT_FALSE(LoadPoisoned({.model = announced.path(), .mtp = true})->drafter());
}

}  // namespace
}  // namespace tandem::engine
