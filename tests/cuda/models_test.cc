// Whole models on the CUDA back end, against transformers.
#include "tests/cuda/support.h"
#include "tests/engine/support/generated_case.h"
#include "tests/engine/support/overlapped_steps.h"
#include "tests/engine/support/penalized_steps.h"

namespace tandem::engine {
namespace {

using kernels::cuda::Emulation;

class GpuModel : public kernels::cuda::OnEachTier {
 protected:
  // The emulation is slow, so there each case has only the KV dtype that is given with it.
  static void ExpectTransformersResults(
      std::initializer_list<std::pair<const char*, std::string>> cases) {
    for (const auto& [name, emulated_dtype] : cases) {
      const GeneratedCase expected(name);
      for (const std::string kv_dtype : {"bf16", "fp8"}) {
        if (Emulation() != nullptr && kv_dtype != emulated_dtype) continue;
        EXPECT_LT(expected.Error(GetParam(), kv_dtype), expected.Tolerance(kv_dtype))
            << name << ", " << kv_dtype;
      }
    }
  }
};

// The tiers differ only in MLA.
TEST_P(GpuModel, EachKindOfLayerMatchesTransformers) {
  if (GetParam() == "sm90") return ExpectTransformersResults({{"kimi_k2", "bf16"}});
  ExpectTransformersResults(
      {{"llama3", "bf16"}, {"v2_groups", "fp8"}, {"granitemoe_fp8", "bf16"}, {"qwen3_moe", "fp8"}});
}

TEST_P(GpuModel, LONG_TheOtherFamiliesAndDtypesMatchTransformers) {
  if (GetParam() == "sm90") return ExpectTransformersResults({{"kimi_k2", "fp8"}});
  ExpectTransformersResults({{"qwen2", "fp8"},
                             {"qwen3", "bf16"},
                             {"kimi_k2", "bf16"},
                             {"granitemoe", "fp8"},
                             {"qwen3_moe_fp8", "bf16"}});
}

INSTANTIATE_TEST_SUITE_P(, GpuModel, testing::Values("sm80", "sm90"), kernels::cuda::TierName);

using GpuStep = kernels::cuda::OnEachTier;

TEST_P(GpuStep, IsOneGraphForABucketOfBatchSizesWithOneWait) {
  if (Emulation() == nullptr) GTEST_SKIP() << "only the emulated driver counts its calls";
  const auto engine = LoadPoisoned({.model = kTinyV3, .isa = GetParam()});
  const auto cpu = LoadPoisoned({.model = kTinyV3, .device = "cpu"});
  const PageLease lease = engine->kv().pool().Reserve(8 * kPageTokens).value();
  const Token tokens[] = {0, 833, 624, 289, 636, 645, 791, 15};
  const SampleRequest request{.position = 1, .params = {.temperature = 0}, .top_logprobs = 0};
  const auto step = [&](Engine& on, size_t batch) {
    std::vector<SequenceInput> steps;
    steps.reserve(batch);
    for (size_t i = 0; i < batch; ++i) {
      steps.push_back(
          {{tokens + (i + batch) % 8, 1}, 0, 0, lease.pages().subspan(i, 1), {&request, 1}});
    }
    return RunStep(on, {steps});
  };
  // The first step makes its tables and scratch memory, and a list is a graph from its second time
  // on.
  for (const int batch : {8, 7, 6}) step(*engine, batch);
  emulator::Control& control = *Emulation();
  for (const int batch : {5, 8, 6}) {
    const emulator::Control before = control;
    const std::vector<Sampled> results = step(*engine, batch);
    EXPECT_EQ(control.kernel_launches - before.kernel_launches, 0);
    EXPECT_EQ(control.graphs_built, 1);
    EXPECT_EQ(control.graph_launches - before.graph_launches, 1);
    EXPECT_EQ(control.stream_waits - before.stream_waits, 1);
    EXPECT_EQ(control.bytes_to_host - before.bytes_to_host, 12 * batch);
    const std::vector<Sampled> expected = step(*cpu, batch);
    for (int i = 0; i < batch; ++i) EXPECT_NEAR(results[i].logprob, expected[i].logprob, 0.1);
  }
}

TEST_P(GpuStep, TakesItsTokensFromAStepThatHasNotFinished) {
  const auto engine = LoadPoisoned({.model = kTinyV3, .isa = GetParam()});
  ASSERT_TRUE(engine->info().asynchronous);
  // Two chat prompts, after which the model is sure of its next tokens.
  const std::vector<Text> prompts = {{{0, 833, 624, 289, 636, 645, 791, 15, 834}, 9},
                                     {{0, 833, 624, 289, 636, 645, 791, 15}, 8}};
  const SampleRequest greedy{.params = {.temperature = 0}};
  const auto answers = GenerateOverlapped(*engine, prompts, 3, greedy);
  for (size_t i = 0; i < prompts.size(); ++i) {
    EXPECT_EQ(Generation{answers[i]}.tokens(),
              Generate(*engine, prompts[i].tokens, 3, greedy, 0).tokens());
  }
}

TEST_P(GpuStep, CountsOnTheDeviceGiveTheTokensOfTheWholeHistory) {
  const auto engine = LoadPoisoned({.model = kTinyV3, .isa = GetParam()});
  const Text prompt{{0, 833, 624, 289, 636, 645, 791, 15, 834}, 9};
  const Text expected = ContinuePenalized(*engine, prompt, 6, History::kWhole);
  for (const History history : {History::kCountedWithDrafts, History::kCountedInFlight}) {
    EXPECT_EQ(ContinuePenalized(*engine, prompt, 6, history).tokens, expected.tokens);
  }
}

TEST_P(GpuStep, UploadsNoMoreForALongHistoryThanForAShortOne) {
  if (Emulation() == nullptr) GTEST_SKIP() << "only the emulated driver counts its calls";
  const auto engine = LoadPoisoned({.model = kTinyV3, .isa = GetParam()});
  const PageLease lease = engine->kv().pool().Reserve(1).value();
  // Only the sampler reads the history, so the model need not have computed it.
  const auto bytes_of_a_step = [&](int length, TokenCounts* counts) {
    std::vector<Token> history(length, 15);
    int64_t bytes = 0;
    for (int step = 0; step < 2; ++step) {
      history.push_back(289);
      const SampleRequest sample{.position = 1, .params = kStrongPenalties, .history = history};
      const SequenceInput sequence{
          std::span(history).last(1), 0, 0, lease.pages(), {&sample, 1}, 0, -1, counts};
      const emulator::Control before = *Emulation();
      RunStep(*engine, {{&sequence, 1}});
      bytes = Emulation()->bytes_from_host - before.bytes_from_host;
      EXPECT_TRUE(step == 0 || Emulation()->stream_waits - before.stream_waits == 1);
    }
    return bytes;
  };
  TokenCounts of_short;
  TokenCounts of_long;
  const int64_t short_bytes = bytes_of_a_step(10, &of_short);
  EXPECT_EQ(bytes_of_a_step(128 << 10, &of_long), short_bytes);
  const int64_t whole_bytes = bytes_of_a_step(128 << 10, nullptr);
  EXPECT_GT(whole_bytes, 512 << 10);
  EXPECT_LT(short_bytes, 4096);
  RecordProperty("bytes", fmt::format("{} with counts, {} without", short_bytes, whole_bytes));
}

TEST_P(GpuStep, HasItsForwardPassUnderWayBeforeItAsksForMasks) {
  if (Emulation() == nullptr) GTEST_SKIP() << "only the emulated driver counts its calls";
  const auto engine = LoadPoisoned({.model = kTinyV3, .isa = GetParam()});
  const PageLease lease = engine->kv().pool().Reserve(1).value();
  const Token token = 0;
  const SampleRequest sample{.position = 1};
  const SequenceInput sequence{{&token, 1}, 0, 0, lease.pages(), {&sample, 1}};
  // By the last step, the forward pass and the sampler are a graph each.
  for (Token allowed = 0; allowed < 4; ++allowed) {
    const emulator::Control before = *Emulation();
    const uint32_t mask = 1U << allowed;
    int64_t graphs_before_masks = 0;
    const auto set_mask = [&](std::span<SampleRequest> requests) {
      graphs_before_masks = Emulation()->graph_launches - before.graph_launches;
      requests[0].mask = {&mask, 1};
      return absl::OkStatus();
    };
    EXPECT_EQ(RunStep(*engine, {.sequences = {&sequence, 1}, .before_sampling = set_mask})[0].token,
              allowed);
    if (allowed < 3) continue;
    EXPECT_EQ(graphs_before_masks, 1);
    EXPECT_EQ(Emulation()->graph_launches - before.graph_launches, 2);
    EXPECT_EQ(Emulation()->kernel_launches, before.kernel_launches);
    EXPECT_EQ(Emulation()->stream_waits - before.stream_waits, 1);
  }
}

INSTANTIATE_TEST_SUITE_P(, GpuStep, testing::Values("sm90"), kernels::cuda::TierName);

}  // namespace
}  // namespace tandem::engine
