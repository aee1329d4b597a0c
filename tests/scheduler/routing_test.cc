#include "scheduler/routing.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

namespace tandem::scheduler {
namespace {

using RanksByUnit = std::vector<std::vector<RankLoad>>;

// No prompt has begun, so a unit's work is that of its ranks.
std::vector<UnitLoad> UnitsOf(const RanksByUnit& ranks, int max_batch = 64) {
  std::vector<UnitLoad> units;
  for (const std::vector<RankLoad>& each : ranks) {
    units.push_back({.ranks = each, .max_batch = max_batch});
    for (const RankLoad& rank : each) units.back().work_left += rank.work;
  }
  return units;
}

RankLoad Decoding(int requests, int64_t kv_tokens, int64_t free_tokens = 1 << 30) {
  return {.requests = requests, .kv_tokens = kv_tokens, .free_tokens = free_tokens};
}

TEST(Routing, PrefillGoesWhereTheLeastWorkWaitsAndIdleRanksTakeTurns) {
  const RanksByUnit ranks = {
      {{.work = 900}}, {{.last_placement = 2, .work = 30}}, {{.last_placement = 1, .work = 30}}};
  std::vector<UnitLoad> units = UnitsOf(ranks);
  EXPECT_EQ(PickPrefillRank(units, 10).unit, 2);
  units[1].suspect = units[2].suspect = true;
  EXPECT_EQ(PickPrefillRank(units, 10).unit, 0);
}

TEST(Routing, OneLongPromptWeighsMoreThanManyShortOnesWithMoreTokens) {
  EXPECT_GT(PromptWork(0, 30'000), 40 * PromptWork(0, 1000));
  EXPECT_DOUBLE_EQ(PromptWork(0, 100) + PromptWork(100, 30'000), PromptWork(0, 30'000));
}

TEST(Routing, AnIdleRankBesideALongPromptIsWorseThanABusyRankInAQuietUnit) {
  const RanksByUnit ranks = {{{.work = 50'000}, {}}, {{.work = 300}, {.work = 200}}};
  EXPECT_EQ(PickPrefillRank(UnitsOf(ranks), 100), (Pick{1, 1}));
}

TEST(Routing, ALargerPrefillUnitWorksItsQueueOffSooner) {
  RanksByUnit ranks = {std::vector<RankLoad>(2), std::vector<RankLoad>(8)};
  ranks[1][0].work = 20'000;
  EXPECT_EQ(PickPrefillRank(UnitsOf(ranks), 100).unit, 0);
  EXPECT_EQ(PickPrefillRank(UnitsOf(ranks), 20'000).unit, 1);
}

TEST(Routing, DecodeWeighsKvBesideRequests) {
  RanksByUnit ranks = {{Decoding(2, 60'000)}, {Decoding(5, 1000)}};
  EXPECT_EQ(PickDecodeRank(UnitsOf(ranks), 64).unit, 1);
  ranks[0][0].kv_tokens = 2000;
  EXPECT_EQ(PickDecodeRank(UnitsOf(ranks), 64).unit, 0);
}

TEST(Routing, DecodeGoesWhereThereArePagesAndTheBatchIsLeastFull) {
  const RanksByUnit ranks = {{Decoding(0, 0, 64)}, {Decoding(2, 0)}, {Decoding(8, 0)}};
  std::vector<UnitLoad> units = UnitsOf(ranks);
  units[0].max_batch = 8;
  units[1].max_batch = 4;
  EXPECT_EQ(PickDecodeRank(units, 64).unit, 0);
  EXPECT_EQ(PickDecodeRank(units, 65).unit, 2);
}

TEST(Routing, AnAnswerAvoidsTheUnitOfASlowRankThoughThatHasAnIdleOne) {
  const RanksByUnit ranks = {{Decoding(1, 100'000), Decoding(0, 0)},
                             {Decoding(3, 3000), Decoding(2, 2000)}};
  EXPECT_EQ(PickDecodeRank(UnitsOf(ranks), 100), (Pick{1, 1}));
}

TEST(Routing, NoPickIsASuspectOrAFullRankWhileThereIsAnother) {
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    RanksByUnit ranks(1 + random() % 4);
    for (std::vector<RankLoad>& unit : ranks) {
      unit.resize(1 + random() % 5);
      for (RankLoad& rank : unit) {
        rank = Decoding(random() % 6, random() % 9000, random() % 3000);
        rank.work = random() % 9000;
        rank.cached_tokens = random() % 1000;
      }
    }
    std::vector<UnitLoad> units = UnitsOf(ranks, /*max_batch=*/4);
    for (UnitLoad& unit : units) unit.suspect = random() % 3 == 0;
    const int tokens = 1000 + random() % 2000;
    const Pick decode = PickDecodeRank(units, tokens);
    const bool all_suspect = std::ranges::all_of(units, &UnitLoad::suspect);
    ASSERT_EQ(units[decode.unit].suspect, all_suspect);
    ASSERT_EQ(units[PickPrefillRank(units, tokens).unit].suspect, all_suspect);
    const auto has_room = [&](const RankLoad& rank) {
      return rank.requests < 4 && rank.free_tokens >= tokens;
    };
    const bool any_room = std::ranges::any_of(units, [&](const UnitLoad& unit) {
      return unit.suspect == all_suspect && std::ranges::any_of(unit.ranks, has_room);
    });
    ASSERT_EQ(has_room(ranks[decode.unit][decode.rank]), any_room) << round;
  }
}

// Keeps 16 sequences for each of 144 ranks, and replaces a random one at a time. Returns the mean
// of the fullest rank's KV, divided by the mean rank's.
double KvImbalance(uint32_t seed, double spread) {
  constexpr int kRanks = 144;
  constexpr int kSequences = 16 * kRanks;
  std::mt19937 random(seed);
  std::normal_distribution normal;
  std::vector<RankLoad> ranks(kRanks, Decoding(0, 0));
  UnitLoad unit{.ranks = ranks, .max_batch = 64};
  std::vector<std::pair<int, int>> placed(kSequences);
  double fullest = 0;
  double total = 0;
  for (int i = 0; i < 6 * kSequences; ++i) {
    auto& [rank, tokens] = placed[i < kSequences ? i : random() % kSequences];
    ranks[rank].requests -= tokens > 0 ? 1 : 0;
    ranks[rank].kv_tokens -= tokens;
    tokens = static_cast<int>(std::min(1 + 7000 * std::exp(spread * normal(random)), 128e3));
    rank = PickDecodeRank({&unit, 1}, tokens).rank;
    unit.longest = LongestOfLate(unit, tokens);
    ++ranks[rank].requests;
    ranks[rank].kv_tokens += tokens;
    if (i < 2 * kSequences || i % 16 != 0) continue;
    fullest += static_cast<double>(std::ranges::max(ranks, {}, &RankLoad::kv_tokens).kv_tokens);
    for (const RankLoad& each : ranks) total += static_cast<double>(each.kv_tokens);
  }
  return fullest * kRanks / total;
}

// A spread of 1.05 gives the median and the mean of Mooncake's conversation trace: 7,000 and
// 12,000.
TEST(Routing, DecodesRanksStayEvenWithEqualAndWithVeryUnevenLengths) {
  for (uint32_t seed = 0; seed < 3; ++seed) {
    EXPECT_LE(KvImbalance(seed, 0), 1.01);
    EXPECT_LE(KvImbalance(seed, 1.05), 1.2);
  }
}

}  // namespace
}  // namespace tandem::scheduler
