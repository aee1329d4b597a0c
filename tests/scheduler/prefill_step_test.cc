#include "scheduler/prefill_step.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <tuple>

#include "base/token.h"

namespace tandem::scheduler {
namespace {

// DeepSeek-V3's sizes, summed over its 61 layers.
PrefillCosts V3Costs() {
  return PrefillCosts::Estimate({.routed_flops = 58 * 8 * 2 * 44040192.0,
                                 .token_flops = 30.5e9,
                                 .pair_flops = 61 * 128 * 640.0,
                                 .expansion_flops = 61 * 128 * 262144.0,
                                 .kv_bytes = 40016,
                                 .exchange_bytes = 58 * 62e3,
                                 .eight_bit_weights = true},
                                /*on_gpu=*/true);
}

// A unit and its prompts, which steps work off.
struct UnitQueue {
  UnitQueue(int ranks, int chunk_tokens, const PrefillCosts& costs, Overlap overlap = Overlap::kOff)
      : free_pages(ranks, 1 << 20),
        unit{free_pages, chunk_tokens, /*exchange_pages=*/2560, overlap, costs} {}

  int ranks() const { return static_cast<int>(free_pages.size()); }

  // As in a worker, the last token stays with the owner, which samples from it.
  void Add(int owner, int start, int tokens) {
    prompts.push_back({owner, start, tokens, start + tokens - 1});
  }

  PrefillStep Plan() const { return PlanPrefillStep(prompts, unit); }

  void Apply(const PrefillStep& step) {
    for (const PrefillChunk& chunk : step.chunks) {
      prompts[chunk.prompt].start += chunk.tokens;
      prompts[chunk.prompt].tokens -= chunk.tokens;
    }
    std::erase_if(prompts, [](const ReadyPrompt& prompt) { return prompt.tokens == 0; });
  }

  std::vector<double> RankTimes(const PrefillStep& step) const {
    std::vector<double> times(ranks());
    for (const PrefillChunk& chunk : step.chunks) {
      times[chunk.rank] += unit.costs.Chunk(chunk.start, chunk.tokens);
    }
    return times;
  }

  // Runs all steps. Returns the sums over the steps of the slowest rank's time and of the mean.
  std::pair<double, double> RunToEnd() {
    std::pair<double, double> sums;
    while (!prompts.empty()) {
      const PrefillStep step = Plan();
      const std::vector<double> times = RankTimes(step);
      sums.first += std::ranges::max(times);
      sums.second += std::reduce(times.begin(), times.end()) / ranks();
      Apply(step);
    }
    return sums;
  }

  std::vector<int> free_pages;
  PrefillUnit unit;
  std::vector<ReadyPrompt> prompts;
};

int TokensOf(const PrefillStep& step, int prompt) {
  int tokens = 0;
  for (const PrefillChunk& chunk : step.chunks) tokens += chunk.prompt == prompt ? chunk.tokens : 0;
  return tokens;
}

void ExpectChunksInOrder(const UnitQueue& queue, const PrefillStep& step) {
  EXPECT_TRUE(std::ranges::is_sorted(step.chunks, {}, [](const PrefillChunk& chunk) {
    return std::tuple(chunk.micro_batch, chunk.prompt, chunk.start);
  }));
  std::vector<int> done(queue.prompts.size());
  bool spread = false;
  for (const PrefillChunk& chunk : step.chunks) {
    const ReadyPrompt& prompt = queue.prompts.at(chunk.prompt);
    ASSERT_TRUE(chunk.rank >= 0 && chunk.rank < queue.ranks());
    ASSERT_TRUE(chunk.micro_batch >= 0 && chunk.micro_batch < std::max(step.micro_batches, 1));
    EXPECT_GT(chunk.tokens, 0);
    EXPECT_EQ(chunk.start, prompt.start + done[chunk.prompt]);
    EXPECT_LE(done[chunk.prompt] += chunk.tokens, prompt.tokens);
    if (chunk.rank == prompt.owner) continue;
    spread = true;
    EXPECT_EQ(chunk.start % kPageTokens, 0);
    EXPECT_EQ(chunk.tokens % kPageTokens, 0);
    EXPECT_LE(chunk.end(), prompt.spread_end);
  }
  EXPECT_GT(done[0], 0) << "the oldest prompt must advance";
  EXPECT_EQ(step.micro_batches > 0, spread);
  EXPECT_LE(step.micro_batches, queue.unit.overlap == Overlap::kOff ? 1 : 2);
  if (queue.unit.overlap == Overlap::kOn) {
    EXPECT_NE(step.micro_batches, 1);
  }
}

void ExpectRanksWithinLimits(const UnitQueue& queue, const PrefillStep& step) {
  const int ranks = queue.ranks();
  std::vector<int> leased(ranks);
  // By micro-batch and rank.
  std::map<std::pair<int, int>, int> tokens, exchanged;
  // By micro-batch and prompt: the most pages that another rank needs of it.
  std::map<std::pair<int, int>, int> sent;
  for (const PrefillChunk& chunk : step.chunks) {
    tokens[{chunk.micro_batch, chunk.rank}] += chunk.tokens;
    if (chunk.rank == queue.prompts[chunk.prompt].owner) continue;
    leased[chunk.rank] += chunk.tokens / kPageTokens;
    const int pages = (PagesFor(chunk.end()) + ranks - 1) / ranks * ranks;
    exchanged[{chunk.micro_batch, chunk.rank}] += pages;
    sent[{chunk.micro_batch, chunk.prompt}] = pages;
  }
  for (const auto& [key, pages] : sent) {
    exchanged[{key.first, queue.prompts[key.second].owner}] += pages;
  }
  for (const auto& [key, count] : tokens) {
    EXPECT_LE(count, queue.unit.chunk_tokens / std::max(step.micro_batches, 1));
  }
  for (const auto& [key, pages] : exchanged) EXPECT_LE(pages, queue.unit.exchange_pages);
  for (int rank = 0; rank < ranks; ++rank) EXPECT_LE(leased[rank], queue.free_pages[rank]);
  // The budget grows only for a prompt that has a context, or to hold a few pages.
  if (std::ranges::max(queue.prompts, {}, &ReadyPrompt::start).start == 0 &&
      queue.unit.chunk_tokens >= 4 * kPageTokens && ranks > 1) {
    EXPECT_LE(std::ranges::max(queue.RankTimes(step)),
              queue.unit.costs.Chunk(0, queue.unit.chunk_tokens) * 1.000001);
  }
}

TEST(PrefillStepPlan, EveryStepKeepsTheContractUntilAllPromptsAreDone) {
  int steps_by_micro_batches[3] = {};
  for (uint32_t seed = 0; seed < 600; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    const auto one_of = [&]<typename T>(std::initializer_list<T> list) {
      return list.begin()[below(static_cast<int>(list.size()))];
    };
    const PrefillCosts costs =
        one_of({V3Costs(), PrefillCosts{}, PrefillCosts{1, 0.01, 0.3, 1, 0.2, 0.1},
                PrefillCosts{1, 1e-4, 5, 0, 3, 20}});
    const int chunk_tokens = one_of({1, 63, 64, 129, 512, 1000, 8192});
    UnitQueue queue(one_of({1, 2, 3, 8, 32}), chunk_tokens, costs,
                    one_of({Overlap::kOff, Overlap::kAuto, Overlap::kOn}));
    queue.unit.exchange_pages = one_of({0, 5, 96, 2560, 2560});
    for (int arrivals = 1 + below(12); arrivals > 0 || !queue.prompts.empty();) {
      for (; arrivals > 0 && (queue.prompts.empty() || below(4) > 0); --arrivals) {
        const int start = one_of({0, 0, kPageTokens * below(400), below(3000)});
        queue.Add(below(2) == 0 ? 0 : below(queue.ranks()), start,
                  1 + below(chunk_tokens * one_of({1, 1, 8})));
        ReadyPrompt& added = queue.prompts.back();
        added.spread_end = one_of({added.spread_end, added.spread_end, 0, start + added.tokens,
                                   below(start + added.tokens)});
      }
      for (int& pages : queue.free_pages) pages = one_of({0, 3, 1000, 1000, 1000});
      const PrefillStep step = queue.Plan();
      ExpectChunksInOrder(queue, step);
      ExpectRanksWithinLimits(queue, step);
      ASSERT_FALSE(HasFailure());
      ++steps_by_micro_batches[step.micro_batches];
      queue.Apply(step);
    }
  }
  for (const int steps : steps_by_micro_batches) EXPECT_GT(steps, 50);
}

TEST(PrefillStepPlan, ALongContextLeavesRoomForFewerTokens) {
  UnitQueue queue(1, 1000, {.token = 1, .pair = 0.002});
  queue.Add(0, 0, 5000);
  EXPECT_EQ(TokensOf(queue.Plan(), 0), 1000);
  // The budget is 1000 × (1 + 0.002 × 500) = 2000. From position 4000 on, 216 tokens take 1990.7
  // and 217 take 2000.1.
  queue.prompts[0].start = 4000;
  EXPECT_EQ(TokensOf(queue.Plan(), 0), 216);
}

TEST(PrefillStepPlan, TwoRanksHalveALongPrompt) {
  const PrefillCosts costs{.token = 1, .pair = 0.001, .context = 0.02, .fetch = 0.02};
  UnitQueue alone(1, 512, costs), pair(2, 512, costs);
  alone.Add(0, 0, 16000);
  pair.Add(1, 0, 16000);
  EXPECT_GT(alone.RunToEnd().first / pair.RunToEnd().first, 1.8);
}

TEST(PrefillStepPlan, ThirtyTwoRanksShareAPromptOf128KTokens) {
  for (const Overlap overlap : {Overlap::kOff, Overlap::kAuto, Overlap::kOn}) {
    UnitQueue queue(32, 8192, V3Costs(), overlap);
    queue.Add(5, 0, 131072);
    const auto [slowest, mean] = queue.RunToEnd();
    EXPECT_LT(slowest / mean, 1.25);
    // Each chunk expands its context again, which may at most double the work.
    EXPECT_LT(slowest, 2 * V3Costs().Chunk(0, 131072) / 32);
  }
}

TEST(PrefillStepPlan, PromptsOfOneOwnerAreSpreadAndEndTogether) {
  UnitQueue queue(8, 8192, V3Costs());
  for (int i = 0; i < 4; ++i) queue.Add(3, 0, 6000);
  const PrefillStep step = queue.Plan();
  for (int i = 0; i < 4; ++i) EXPECT_EQ(TokensOf(step, i), 6000);
  const std::vector<double> times = queue.RankTimes(step);
  EXPECT_LT(std::ranges::max(times), 1.15 * std::reduce(times.begin(), times.end()) / 8);
}

TEST(PrefillStepPlan, EquallyLoadedRanksKeepTheirOwnPrompts) {
  UnitQueue queue(8, 8192, V3Costs(), Overlap::kAuto);
  for (int rank = 0; rank < 8; ++rank) queue.Add(rank, 0, 4000);
  const PrefillStep step = queue.Plan();
  EXPECT_EQ(step.micro_batches, 0);
  for (int rank = 0; rank < 8; ++rank) EXPECT_EQ(TokensOf(step, rank), 4000);
}

TEST(PrefillStepPlan, AShortPromptEndsInItsFirstStepBesideALongOneOfItsOwner) {
  for (const int start : {0, 65536, 126976}) {
    UnitQueue queue(32, 8192, V3Costs(), Overlap::kAuto);
    queue.Add(0, start, 163840 - start);
    queue.Add(0, 0, 1500);
    EXPECT_EQ(TokensOf(queue.Plan(), 1), 1500) << start;
  }
}

TEST(PrefillStepPlan, MediumPromptsDoNotStarveALongOne) {
  UnitQueue queue(32, 8192, V3Costs(), Overlap::kAuto);
  queue.Add(0, 0, 131072);
  int steps = 0;
  for (; queue.prompts[0].spread_end == 131071 && steps < 100; ++steps) {
    // Every other rank always has a prompt of its own.
    for (int rank = 1; rank < 32; ++rank) {
      if (std::ranges::count(queue.prompts, rank, &ReadyPrompt::owner) == 0) {
        queue.Add(rank, 0, 16000);
      }
    }
    queue.Apply(queue.Plan());
  }
  // On its own rank it would take about a hundred.
  EXPECT_LE(steps, 8);
}

TEST(PrefillStepPlan, AShortPromptOfSeveralStepsGetsHalfOfTheUnit) {
  UnitQueue queue(2, 512, {.token = 1, .pair = 1e-4});
  queue.Add(0, 0, 16000);
  queue.Add(0, 0, 2000);
  const PrefillStep step = queue.Plan();
  EXPECT_NEAR(TokensOf(step, 1), 512, kPageTokens);
  EXPECT_NEAR(TokensOf(step, 0), 512, 2 * kPageTokens);
}

TEST(PrefillStepPlan, ACachedPromptWithAFewNewTokensDoesNotLengthenTheStep) {
  UnitQueue queue(4, 8192, V3Costs());
  queue.Add(0, 120000, 24);
  for (int rank = 0; rank < 4; ++rank) queue.Add(rank, 0, 30000);
  const PrefillStep step = queue.Plan();
  EXPECT_EQ(TokensOf(step, 0), 24);
  EXPECT_LT(std::ranges::max(queue.RankTimes(step)), 1.2 * V3Costs().Chunk(0, 8192));
}

}  // namespace
}  // namespace tandem::scheduler
