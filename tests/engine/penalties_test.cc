// Counts on the device against whole histories, which tests/sampler compares with transformers.
#include "tests/engine/support/penalized_steps.h"
#include "tests/engine/support/scratch_model.h"

namespace tandem::engine {
namespace {

// Each answer gets the memory that the answer before has left its counts in. A CPU begins to count
// at 32 tokens, with this vocabulary.
TEST(TokenCounts, GiveTheTokensOfTheWholeHistory) {
  const auto engine = LoadPoisoned({.model = kTinyV3});
  std::mt19937 random(1);
  for (int round = 0; round < 4; ++round) {
    const Text prompt =
        RandomText(random, engine->info().vocab_size, 24 + 4 * round, 24 + 4 * round);
    const Text expected = ContinuePenalized(*engine, prompt, 24, History::kWhole);
    for (const History history :
         {History::kCounted, History::kCountedWithDrafts, History::kCountedInFlight}) {
      // The answer is preempted half-way, and resumed.
      const Text half = ContinuePenalized(*engine, prompt, 12, history);
      EXPECT_EQ(ContinuePenalized(*engine, half, 12, history).tokens, expected.tokens)
          << static_cast<int>(history);
    }
  }
}

TEST(TokenCounts, ChoicesOfOnePromptDoNotShareThem) {
  const auto engine = LoadPoisoned({.model = kTinyV3});
  const PageLease lease = engine->kv().pool().Reserve(2 * kPageTokens).value();
  std::vector<Token> tokens[] = {{0, 833, 624}, {0, 833, 624}};
  TokenCounts counts[2];
  for (int start = 0, end = 3; end < 60; start = end++) {
    // Each choice is sampled from its whole history, and then from its counts.
    std::vector<Sampled> results[2];
    for (const int counted : {0, 1}) {
      SampleRequest samples[2];
      std::vector<SequenceInput> sequences;
      for (const uint32_t i : {0, 1}) {
        samples[i] = {.position = end,
                      .params = {.temperature = 2, .presence_penalty = -9, .choice = i},
                      .history = tokens[i],
                      .prompt_length = 3};
        sequences.push_back({.tokens = std::span(tokens[i]).subspan(start),
                             .start = start,
                             .prompt_length = 3,
                             .block_table = lease.pages().subspan(i, 1),
                             .samples = {&samples[i], 1},
                             .token_counts = counted == 1 ? &counts[i] : nullptr});
      }
      results[counted] = RunStep(*engine, {sequences});
    }
    ASSERT_EQ(Describe(results[1]), Describe(results[0]));
    for (const int i : {0, 1}) tokens[i].push_back(results[0][i].token);
  }
  EXPECT_NE(tokens[0], tokens[1]);
}

}  // namespace
}  // namespace tandem::engine
