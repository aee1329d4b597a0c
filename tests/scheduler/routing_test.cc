#include "scheduler/routing.h"

#include <gtest/gtest.h>

#include <vector>

namespace tandem::scheduler {
namespace {

TEST(Routing, PrefillGoesWhereTheFewestTokensWaitAndIdleRanksTakeTurns) {
  std::vector<RankLoad> ranks = {{.requests = 1, .tokens = 900},
                                 {.requests = 3, .tokens = 30, .last_placement = 2},
                                 {.requests = 3, .tokens = 30, .last_placement = 1}};
  EXPECT_EQ(PickPrefillRank(ranks), 2);
  ranks[1].suspect = ranks[2].suspect = true;
  EXPECT_EQ(PickPrefillRank(ranks), 0);
}

TEST(Routing, OneLongPromptWeighsMoreThanManyShortOnesWithMoreTokens) {
  const std::vector<RankLoad> ranks = {
      {.requests = 1, .tokens = 30'000, .squared_tokens = 900'000'000},
      {.requests = 40, .tokens = 40'000, .squared_tokens = 40'000'000}};
  EXPECT_EQ(PickPrefillRank(ranks), 1);
}

TEST(Routing, DecodeWeighsKvBesideRequests) {
  std::vector<RankLoad> ranks = {
      {.requests = 2, .kv_tokens = 60'000, .free_tokens = 999, .max_batch = 64},
      {.requests = 5, .kv_tokens = 1000, .free_tokens = 999, .max_batch = 64}};
  EXPECT_EQ(PickDecodeRank(ranks, 64), 1);
  ranks[0].kv_tokens = 2000;
  EXPECT_EQ(PickDecodeRank(ranks, 64), 0);
}

TEST(Routing, DecodeGoesWhereThereArePagesAndTheBatchIsLeastFull) {
  const std::vector<RankLoad> ranks = {{.requests = 0, .free_tokens = 64, .max_batch = 8},
                                       {.requests = 2, .free_tokens = 999, .max_batch = 4},
                                       {.requests = 8, .free_tokens = 999, .max_batch = 64}};
  EXPECT_EQ(PickDecodeRank(ranks, 64), 0);
  EXPECT_EQ(PickDecodeRank(ranks, 65), 2);
}

}  // namespace
}  // namespace tandem::scheduler
