#include "scheduler/routing.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

namespace tandem::scheduler {
namespace {

// A prompt queues for up to this many times as long as its cached part would take to compute, since
// computing that part again also delays later prompts and evicts their pages.
constexpr double kCacheWeight = 64;
// The credit that a rank loses for each recent token that it has had beyond the least busy rank.
constexpr double kFairness = 1;
// One prompt may do best to queue for a hot prefix, while many would do best with a second copy of
// it. So each token of such queueing counts as this many recent tokens.
constexpr double kHotPrefixPenalty = 4;
// RankLoad::recent_tokens decays to 1/e over this many placements for each rank.
constexpr double kDecayPlacements = 16;

// Decode's times are in units of attending to one position. In DeepSeek-V3, a token's GEMMs take
// this long on its own rank, and this long in the routed experts, which all ranks share.
constexpr double kOwnGemms = 1024;
constexpr double kRoutedGemms = 3072;
// Decode's ranks are filled to the mean plus this share of the longest sequence. In a unit of 144
// ranks, that leaves room for about ten such sequences.
constexpr double kMargin = 0.08;
// UnitLoad::longest decays to 1/e while the unit's requests are replaced this many times.
constexpr double kLongestGenerations = 4;

// Returns the index from 0 to `count` - 1 with the least cost, and the first of equal ones.
template <typename Cost>
int Cheapest(size_t count, Cost cost) {
  int best = 0;
  auto least = cost(0);
  for (int i = 1; i < static_cast<int>(count); ++i) {
    if (const auto next = cost(i); next < least) std::tie(best, least) = std::pair(i, next);
  }
  return best;
}

// `rank_in` returns a unit's best rank, and the cost of picking the unit with that rank.
template <typename RankIn>
Pick CheapestUnit(std::span<const UnitLoad> units, RankIn rank_in) {
  Pick best;
  auto [rank, least] = rank_in(units[0]);
  best.rank = rank;
  for (int unit = 1; unit < std::ssize(units); ++unit) {
    const auto [next_rank, cost] = rank_in(units[unit]);
    if (cost < least) std::tie(best, least) = std::pair(Pick{unit, next_rank}, cost);
  }
  return best;
}

double RankCount(const UnitLoad& unit) { return static_cast<double>(unit.ranks.size()); }

double OwnTime(const RankLoad& rank) {
  return kOwnGemms * rank.requests + static_cast<double>(rank.kv_tokens);
}

}  // namespace

Pick PickPrefillRank(std::span<const UnitLoad> units, int tokens) {
  int cached_anywhere = tokens;
  double min_recent = std::numeric_limits<double>::infinity();
  for (const UnitLoad& unit : units) {
    for (const RankLoad& rank : unit.ranks) {
      cached_anywhere = std::min(cached_anywhere, rank.cached_tokens);
      min_recent = std::min(min_recent, rank.recent_tokens);
    }
  }
  const auto credit = [&](const RankLoad& rank) {
    return std::max(0.0, kCacheWeight * PromptWork(cached_anywhere, rank.cached_tokens) -
                             kFairness * (rank.recent_tokens - min_recent));
  };
  const double own_work = PromptWork(cached_anywhere, tokens);
  return CheapestUnit(units, [&](const UnitLoad& unit) {
    const int best = Cheapest(unit.ranks.size(), [&](int index) {
      const RankLoad& rank = unit.ranks[index];
      return std::tuple(!rank.has_sibling, rank.work - credit(rank), rank.recent_tokens,
                        rank.last_placement);
    });
    const RankLoad& rank = unit.ranks[best];
    const double time = (unit.work_left + own_work - credit(rank)) / RankCount(unit);
    return std::pair(best, std::tuple(unit.suspect, !rank.has_sibling, time, rank.recent_tokens,
                                      rank.last_placement));
  });
}

double RecentTokensDecay(int ranks) { return 1 - 1 / (kDecayPlacements * ranks); }

double RecentTokensCharge(std::span<const UnitLoad> units, Pick pick, int tokens, bool hot_prefix) {
  const RankLoad& rank = units[pick.unit].ranks[pick.rank];
  const int computed = tokens - rank.cached_tokens;
  if (!hot_prefix || rank.has_sibling) return computed;
  double least = rank.work;
  for (const UnitLoad& other : units) {
    least = std::min(least, std::ranges::min(other.ranks, {}, &RankLoad::work).work);
  }
  return computed + kHotPrefixPenalty * (rank.work - least);
}

Pick PickDecodeRank(std::span<const UnitLoad> units, int tokens) {
  const double added = kOwnGemms + tokens;
  return CheapestUnit(units, [&](const UnitLoad& unit) {
    double sum = added;
    double slowest = 0;
    int requests = 1;
    for (const RankLoad& rank : unit.ranks) {
      sum += OwnTime(rank);
      slowest = std::max(slowest, OwnTime(rank));
      requests += rank.requests;
    }
    const double level = sum / RankCount(unit) + kMargin * std::max<double>(unit.longest, tokens);
    const int best = Cheapest(unit.ranks.size(), [&](int index) {
      const RankLoad& rank = unit.ranks[index];
      const bool waits = MustWait(rank, unit.max_batch, tokens);
      const bool fits = !waits && OwnTime(rank) + added <= level;
      return std::tuple(waits, !fits, fits ? -OwnTime(rank) : OwnTime(rank), rank.last_placement);
    });
    const RankLoad& rank = unit.ranks[best];
    const double step =
        std::max(slowest, OwnTime(rank) + added) + kRoutedGemms * requests / RankCount(unit);
    // A worker with a larger batch is taken to have a faster device.
    return std::pair(best, std::tuple(unit.suspect, MustWait(rank, unit.max_batch, tokens),
                                      step / unit.max_batch, rank.last_placement));
  });
}

double LongestOfLate(const UnitLoad& unit, int tokens) {
  int requests = 1;
  for (const RankLoad& rank : unit.ranks) requests += rank.requests;
  return std::max<double>(tokens, unit.longest * (1 - 1 / (kLongestGenerations * requests)));
}

}  // namespace tandem::scheduler
