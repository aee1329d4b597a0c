#include "scheduler/placement.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "scheduler/rebalance.h"

namespace tandem::scheduler {
namespace {

using Loads = std::vector<double>;

// A plain implementation of EPLB's method from its description. The first test shows that it gives
// the published placements.
std::vector<std::vector<int>> EplbPack(const Loads& weights, size_t count) {
  std::vector<int> order(weights.size());
  std::iota(order.begin(), order.end(), 0);
  if (weights.size() > count) {
    std::ranges::stable_sort(order, [&](int a, int b) { return weights[a] > weights[b]; });
  }
  std::vector<std::vector<int>> bins(count);
  Loads sums(count);
  for (const int item : order) {
    const auto bin = std::ranges::min_element(sums) - sums.begin();
    bins[bin].push_back(item);
    sums[bin] += bins[bin].size() * count == weights.size() ? INFINITY : weights[item];
  }
  return bins;
}

Placement Eplb(const ExpertLayout& layout, const Loads& loads) {
  const int groups = layout.nodes > 1 ? layout.groups : 1;
  const int size = layout.experts / groups;
  const int ranks = layout.ranks / layout.nodes;
  Loads group_loads(groups);
  for (int e = 0; e < layout.experts; ++e) group_loads[e / size] += loads[e];
  Placement placement;
  for (const std::vector<int>& own_groups : EplbPack(group_loads, layout.nodes)) {
    std::vector<int> experts;
    for (const int group : own_groups) {
      for (int i = 0; i < size; ++i) experts.push_back(group * size + i);
    }
    std::vector<int> replicas(layout.experts, 1);
    const auto share = [&](int e) { return loads[e] / replicas[e]; };
    while (std::ssize(experts) < ptrdiff_t{ranks} * layout.slots_per_rank) {
      experts.push_back(std::ranges::max(experts, {}, share));
      ++replicas[experts.back()];
    }
    Loads weights(experts.size());
    std::ranges::transform(experts, weights.begin(), share);
    for (const std::vector<int>& rank : EplbPack(weights, ranks)) {
      for (const int item : rank) placement.push_back(experts[item]);
    }
  }
  return placement;
}

// Every expert has a slot, and a group's experts are all on one node.
void ExpectValid(const ExpertLayout& layout, const Placement& placement) {
  ASSERT_EQ(std::ssize(placement), layout.ranks * layout.slots_per_rank);
  EXPECT_EQ(std::ssize(std::set(placement.begin(), placement.end())), layout.experts);
  if (layout.groups % layout.nodes != 0) return;
  std::set<std::pair<int, size_t>> homes;
  for (size_t slot = 0; slot < placement.size(); ++slot) {
    homes.emplace(placement[slot] / (layout.experts / layout.groups),
                  slot * layout.nodes / placement.size());
  }
  EXPECT_EQ(std::ssize(homes), layout.groups);
}

// A lower bound on the busiest rank's load. It is the larger of the mean load, and the load of a
// rank that holds the heaviest replica together with the lightest ones.
double LowerBound(const ExpertLayout& layout, const Placement& placement, const Loads& loads) {
  Loads weights;
  for (const int expert : placement) {
    weights.push_back(loads[expert] / static_cast<double>(std::ranges::count(placement, expert)));
  }
  std::ranges::sort(weights);
  return std::max(
      std::reduce(loads.begin(), loads.end()) / layout.ranks,
      std::reduce(weights.begin(), weights.begin() + layout.slots_per_rank - 1, weights.back()));
}

Loads ShuffledZipf(double exponent, std::mt19937& random) {
  Loads loads;
  for (int place = 1; place <= 256; ++place) loads.push_back(1e6 / std::pow(place, exponent));
  std::ranges::shuffle(loads, random);
  return loads;
}

TEST(Placement, BalancesEplbsPublishedExampleAtLeastAsWell) {
  constexpr ExpertLayout kLayout{
      .experts = 12, .groups = 4, .ranks = 8, .nodes = 2, .slots_per_rank = 2};
  const std::pair<Loads, Placement> layers[] = {
      {{90, 132, 40, 61, 104, 165, 39, 4, 73, 56, 183, 86},
       {5, 6, 5, 7, 8, 4, 3, 4, 10, 9, 10, 2, 0, 1, 11, 1}},
      {{20, 107, 104, 64, 19, 197, 187, 157, 172, 86, 16, 27},
       {7, 10, 6, 8, 6, 11, 8, 9, 2, 4, 5, 1, 5, 0, 3, 1}}};
  // The busiest rank has expert 0 and half of expert 1's load.
  EXPECT_EQ(BusiestRank(kLayout, layers[0].second, layers[0].first), 90 + 132 / 2);
  for (const auto& [loads, published] : layers) {
    EXPECT_EQ(Eplb(kLayout, loads), published);
    const Placement ours = BalancedPlacement(kLayout, loads);
    ExpectValid(kLayout, ours);
    EXPECT_LE(BusiestRank(kLayout, ours, loads), BusiestRank(kLayout, published, loads));
  }
}

TEST(Placement, OnZipfLoadsIsNeverWorseThanEplbAndGloballyNearTheBound) {
  std::mt19937 random(1);
  for (const auto& [ranks, nodes] : {std::pair(32, 1), {32, 2}, {32, 4}, {32, 8}, {144, 1}}) {
    const ExpertLayout layout{256, 8, ranks, nodes, 288 / ranks};
    for (int trial = 0; trial < 57; ++trial) {
      const double exponent = 0.3 + 0.05 * (trial % 19);
      SCOPED_TRACE(testing::Message() << ranks << " ranks, " << nodes << " nodes, " << exponent);
      const Loads loads = ShuffledZipf(exponent, random);
      const Placement ours = BalancedPlacement(layout, loads);
      ExpectValid(layout, ours);
      const double busiest = BusiestRank(layout, ours, loads);
      EXPECT_LE(busiest, BusiestRank(layout, Eplb(layout, loads), loads) * (1 + 1e-12));
      if (nodes > 1) continue;
      EXPECT_LE(busiest, 1.05 * LowerBound(layout, ours, loads));
    }
  }
}

TEST(Placement, StartsWithTheReferenceLayout) {
  constexpr ExpertLayout kPrefill{256, 8, 32, 4, 9};
  const Placement placement = EvenPlacement(kPrefill);
  ExpectValid(kPrefill, placement);
  EXPECT_THAT(std::span(placement).subspan(9, 9),
              testing::ElementsAre(8, 9, 10, 11, 12, 13, 14, 15, 16));
  // The last rank of a node holds a replica from that node's first rank.
  EXPECT_EQ(placement[8 * 9 - 1], 0);
}

TEST(Placement, IsValidAtAnySizeAndWithIdleExperts) {
  std::mt19937 random(2);
  const auto up_to = [&](int max) { return 1 + static_cast<int>(random() % max); };
  for (int trial = 0; trial < 300; ++trial) {
    ExpertLayout layout{.groups = up_to(8), .nodes = up_to(4)};
    layout.experts = layout.groups * up_to(6);
    layout.ranks = layout.nodes * up_to(9);
    layout.slots_per_rank = (layout.experts + up_to(10) + layout.ranks - 2) / layout.ranks;
    Loads loads(layout.experts);
    for (double& load : loads) load = (up_to(3) - 1) * (trial % 7);
    ExpectValid(layout, EvenPlacement(layout));
    ExpectValid(layout, BalancedPlacement(layout, loads));
  }
}

// Runs a round, checks all that Rebalance promises of any round, and returns the slots moved.
int CheckedRound(const ExpertLayout& layout, std::vector<Placement>& placements,
                 const std::vector<Loads>& loads) {
  const std::vector<Placement> next = Rebalance(layout, placements, loads);
  int moved = 0;
  for (size_t layer = 0; layer < next.size(); ++layer) {
    const Placement& before = placements[layer];
    const Placement& after = next[layer];
    ExpectValid(layout, after);
    EXPECT_TRUE(after == before || BusiestRank(layout, after, loads[layer]) <
                                       BusiestRank(layout, before, loads[layer]));
    int arrived = 0;
    for (int first = 0; first < std::ssize(after); first += layout.slots_per_rank) {
      const std::multiset had(&before[first], &before[first] + layout.slots_per_rank);
      const std::multiset has(&after[first], &after[first] + layout.slots_per_rank);
      std::vector<int> arrivals;
      std::ranges::set_difference(has, had, std::back_inserter(arrivals));
      EXPECT_LE(std::ssize(arrivals), SpareSlots(layout));
      arrived += static_cast<int>(arrivals.size());
    }
    EXPECT_EQ(MovedSlots(before, after), arrived);
    moved += arrived;
  }
  EXPECT_LE(moved, std::max<size_t>(2, next.size() * next[0].size() / 10));
  placements = next;
  return moved;
}

// The layers' busiest ranks, over those of EPLB's fresh plans.
double RatioToEplb(const ExpertLayout& layout, const std::vector<Placement>& placements,
                   const std::vector<Loads>& loads) {
  double ours = 0;
  double theirs = 0;
  for (size_t layer = 0; layer < loads.size(); ++layer) {
    ours += BusiestRank(layout, placements[layer], loads[layer]);
    theirs += BusiestRank(layout, Eplb(layout, loads[layer]), loads[layer]);
  }
  return ours / theirs;
}

TEST(Rebalance, KeepsItsPromisesAtAnySizeAndWithIdleExperts) {
  std::mt19937 random(3);
  const auto up_to = [&](int max) { return 1 + static_cast<int>(random() % max); };
  int moved = 0;
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(trial);
    ExpertLayout layout{.groups = up_to(8), .nodes = up_to(4)};
    layout.experts = layout.groups * up_to(6);
    layout.ranks = layout.nodes * up_to(6);
    layout.slots_per_rank = (layout.experts + up_to(10) + layout.ranks - 2) / layout.ranks;
    std::vector placements(up_to(10), EvenPlacement(layout));
    std::vector loads(placements.size(), Loads(layout.experts));
    for (int round = 0; round < 3; ++round) {
      for (Loads& layer : loads) {
        for (double& load : layer) load = (up_to(3) - 1) * (trial % 7) * up_to(1 + trial % 20);
      }
      moved += CheckedRound(layout, placements, loads);
    }
  }
  EXPECT_GT(moved, 2000);
}

TEST(Rebalance, ComesCloseToAFreshPlanThenRestsAndThenFollowsADrift) {
  std::mt19937 random(4);
  for (const auto& [ranks, nodes] : {std::pair(32, 1), {32, 4}, {144, 1}}) {
    SCOPED_TRACE(testing::Message() << ranks << " ranks, " << nodes << " nodes");
    const ExpertLayout layout{256, 8, ranks, nodes, 288 / ranks};
    std::vector<Loads> loads(8);
    for (int layer = 0; layer < 8; ++layer) loads[layer] = ShuffledZipf(0.3 + 0.1 * layer, random);
    std::vector placements(loads.size(), EvenPlacement(layout));
    for (int round = 0; round < 8; ++round) CheckedRound(layout, placements, loads);
    EXPECT_LT(RatioToEplb(layout, placements, loads), 1.02);
    EXPECT_EQ(CheckedRound(layout, placements, loads), 0);
    for (int round = 0; round < 10; ++round) {
      for (Loads& layer : loads) {
        for (double& load : layer) load *= 0.9 + 0.002 * static_cast<double>(random() % 101);
      }
      CheckedRound(layout, placements, loads);
      EXPECT_LT(RatioToEplb(layout, placements, loads), 1.02);
    }
  }
}

TEST(Rebalance, SpendsItsSlotsOnTheLayerThatGainsMost) {
  constexpr ExpertLayout kLayout{.experts = 4, .ranks = 2, .slots_per_rank = 2};
  const std::vector<Loads> loads{{6, 6, 4, 4}, {9, 9, 1, 1}, {7, 7, 3, 3}};
  const Placement even = EvenPlacement(kLayout);
  std::vector placements(3, even);
  EXPECT_EQ(CheckedRound(kLayout, placements, loads), 2);
  EXPECT_THAT(placements, testing::ElementsAre(even, testing::Ne(even), even));
  EXPECT_EQ(CheckedRound(kLayout, placements, loads), 2);
  EXPECT_THAT(placements, testing::ElementsAre(even, testing::Ne(even), testing::Ne(even)));
}

TEST(Rebalance, MovesAWholeGroupOffANodeWithTwoHotOnes) {
  constexpr ExpertLayout kLayout{256, 8, 32, 4, 9};
  std::vector loads(4, Loads(256, 1));
  std::fill_n(loads[0].begin(), 64, 3);
  std::vector placements(loads.size(), EvenPlacement(kLayout));
  CheckedRound(kLayout, placements, loads);
  // The first node's ranks had 64 × 3 ÷ 8 = 24 on average. With one hot group, they have 16.
  EXPECT_LE(BusiestRank(kLayout, placements[0], loads[0]), 17);
}

}  // namespace
}  // namespace tandem::scheduler
