#include "scheduler/prefill.h"

#include <gtest/gtest.h>

#include <random>
#include <utility>

#include "base/token.h"
#include "scheduler/prefill_step.h"

namespace tandem::scheduler {
namespace {

using Chunks = std::vector<std::pair<int, int>>;

struct QueuedPrompt : Prompt {
  int remaining = 0;
};

QueuedPrompt NewPrompt(int tokens) { return {{PagesFor(tokens), false}, tokens}; }

std::vector<int> Admit(const std::vector<QueuedPrompt>& prompts, int free_pages, int total_pages) {
  return AdmitToPrefill(std::vector<Prompt>(prompts.begin(), prompts.end()), free_pages,
                        total_pages);
}

// The step of a rank that is alone, and for which all tokens take equally long.
std::vector<PrefillChunk> NextChunks(const std::vector<QueuedPrompt>& prompts, int budget) {
  std::vector<ReadyPrompt> ready;
  std::vector<int> indexes;
  for (int i = 0; i < std::ssize(prompts); ++i) {
    if (!prompts[i].admitted || prompts[i].remaining == 0) continue;
    ready.push_back({.tokens = prompts[i].remaining});
    indexes.push_back(i);
  }
  const int free_pages = 0;
  std::vector<PrefillChunk> chunks = PlanPrefillStep(ready, {{&free_pages, 1}, budget}).chunks;
  for (PrefillChunk& chunk : chunks) chunk.prompt = indexes[chunk.prompt];
  return chunks;
}

Chunks ChunksOf(std::vector<QueuedPrompt> prompts, int free_pages, int total_pages, int budget) {
  for (const int index : Admit(prompts, free_pages, total_pages)) prompts[index].admitted = true;
  Chunks chunks;
  for (const auto& chunk : NextChunks(prompts, budget))
    chunks.emplace_back(chunk.prompt, chunk.tokens);
  return chunks;
}

TEST(PrefillBatch, PromptsOfLikeLengthGoByAge) {
  EXPECT_EQ(ChunksOf({NewPrompt(300), NewPrompt(290), NewPrompt(280)}, 99, 99, 512),
            (Chunks{{0, 300}, {1, 212}}));
}

TEST(PrefillBatch, AShortPromptDoesNotWaitForALongOne) {
  EXPECT_EQ(ChunksOf({NewPrompt(4000), NewPrompt(20)}, 99, 99, 512), (Chunks{{0, 492}, {1, 20}}));
}

TEST(PrefillBatch, APromptPassesAnOlderOneOnlyIntoPagesThatItWillNotNeed) {
  const QueuedPrompt sending{{.pages = 6, .admitted = true, .finished = true}, 0};
  EXPECT_EQ(ChunksOf({sending, NewPrompt(8 * 64), NewPrompt(128)}, 4, 10, 512), (Chunks{{2, 128}}));
  EXPECT_EQ(ChunksOf({sending, NewPrompt(8 * 64), NewPrompt(129)}, 4, 10, 512), Chunks{});
}

TEST(PrefillBatch, AQueueOfDocumentsLeavesPagesForAPromptAThirdAsLong) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    const int total_pages = 64 + random() % 1000;
    const int shortest = 6 + random() % 14;
    const int variety = 1 + random() % 3 * 8;
    int free_pages = total_pages;
    std::vector<QueuedPrompt> prompts;
    while (prompts.size() < 300) {
      prompts.push_back(NewPrompt((shortest + random() % variety) * kPageTokens));
    }
    for (int finished = random() % 20; finished >= 0; --finished) {
      for (const int index : Admit(prompts, free_pages, total_pages)) {
        prompts[index].admitted = true;
        free_pages -= prompts[index].pages;
      }
      if (finished == 0) break;
      free_pages += prompts[0].pages;
      prompts.erase(prompts.begin());
    }
    prompts.push_back(NewPrompt(2 * kPageTokens));
    ASSERT_EQ(Admit(prompts, free_pages, total_pages), std::vector<int>(1, prompts.size() - 1))
        << round;
  }
}

TEST(PrefillBatch, WhileDecodeIsBehindOnlyResumedAnswersSingleTokensAndShorterPromptsGetIn) {
  std::vector<Prompt> prompts = {
      {.pages = 24, .admitted = true, .finished = true, .lacks_target = true},
      {.pages = 13, .lacks_target = true},
      {.pages = 13, .lacks_target = true, .resumed = true},
      {.pages = 13},
      {.pages = 12, .lacks_target = true}};
  EXPECT_EQ(AdmitToPrefill(prompts, 76, 100), (std::vector{1, 2, 3, 4}));
  prompts[0].pages = 25;
  EXPECT_EQ(AdmitToPrefill(prompts, 75, 100), (std::vector{2, 3, 4}));
  prompts[0].lacks_target = false;
  EXPECT_EQ(AdmitToPrefill(prompts, 75, 100), (std::vector{1, 2, 3, 4}));
}

TEST(PrefillBatch, UnderEndlessArrivalsLimitsHoldAndTheOldestAlwaysAdvances) {
  for (uint32_t seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const int total_pages = 1 + random() % 20;
    const int budget = 1 + random() % 300;
    int free_pages = total_pages;
    std::vector<QueuedPrompt> prompts;
    for (int step = 0; step < 200; ++step) {
      while (prompts.size() < 8) {
        prompts.push_back(NewPrompt(1 + random() % (total_pages * kPageTokens)));
      }
      for (const int index : Admit(prompts, free_pages, total_pages)) {
        ASSERT_FALSE(std::exchange(prompts[index].admitted, true));
        free_pages -= prompts[index].pages;
      }
      ASSERT_GE(free_pages, 0);
      const std::vector<PrefillChunk> chunks = NextChunks(prompts, budget);
      ASSERT_FALSE(chunks.empty());
      int tokens = 0;
      for (const auto& chunk : chunks) {
        QueuedPrompt& prompt = prompts[chunk.prompt];
        ASSERT_TRUE(prompt.admitted && chunk.tokens > 0 && chunk.tokens <= prompt.remaining);
        prompt.remaining -= chunk.tokens;
        tokens += chunk.tokens;
        if (prompt.remaining == 0) free_pages += prompt.pages;
      }
      ASSERT_LE(tokens, budget);
      if (prompts[0].admitted) {
        ASSERT_EQ(chunks[0].prompt, 0);
        ASSERT_TRUE(prompts[0].remaining == 0 || 2 * chunks[0].tokens >= budget);
      }
      std::erase_if(prompts, [](const QueuedPrompt& prompt) { return prompt.remaining == 0; });
    }
  }
}

}  // namespace
}  // namespace tandem::scheduler
