#include "scheduler/routing.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace tandem::scheduler {
namespace {

// In DeepSeek-V3, all of a token's GEMMs together cost as much as attending to this many positions.
constexpr double kPrefillBreakEvenContext = 16384;
constexpr double kDecodeBreakEvenContext = 4096;

// A prompt queues for up to this many times as long as its cached part would take to compute, since
// computing that part again also delays later prompts and evicts their pages.
constexpr double kCacheWeight = 16;
// The credit that a rank loses for each recent token that it has had beyond the least busy rank.
constexpr double kFairness = 0.25;
// One prompt may do best to queue for a hot prefix, while many would do best with a second copy of
// it. So each token of such queueing counts as this many recent tokens.
constexpr double kHotPrefixPenalty = 4;
// RankLoad::recent_tokens decays to 1/e over this many placements for each rank.
constexpr double kDecayPlacements = 16;

// In units of one token's GEMMs.
double PromptWork(double tokens, double squared_tokens) {
  return tokens + squared_tokens / 2 / kPrefillBreakEvenContext;
}

double QueuedWork(const RankLoad& rank) {
  return PromptWork(static_cast<double>(rank.tokens), static_cast<double>(rank.squared_tokens));
}

template <typename Cost>
int Cheapest(std::span<const RankLoad> ranks, Cost cost) {
  int best = 0;
  auto least = cost(ranks[0]);
  for (int i = 1; i < std::ssize(ranks); ++i) {
    if (const auto next = cost(ranks[i]); next < least) std::tie(best, least) = std::pair(i, next);
  }
  return best;
}

}  // namespace

double RecentTokensDecay(int ranks) { return 1 - 1 / (kDecayPlacements * ranks); }

double RecentTokensCharge(std::span<const RankLoad> ranks, int picked, int tokens,
                          bool hot_prefix) {
  const RankLoad& rank = ranks[picked];
  const double waited = QueuedWork(rank) - QueuedWork(std::ranges::min(ranks, {}, QueuedWork));
  return tokens - rank.cached_tokens +
         (hot_prefix && !rank.has_sibling ? kHotPrefixPenalty * waited : 0);
}

int PickPrefillRank(std::span<const RankLoad> ranks) {
  const auto saved = [](double cached) { return PromptWork(cached, cached * cached); };
  const double saved_anywhere =
      saved(std::ranges::min(ranks, {}, &RankLoad::cached_tokens).cached_tokens);
  const double min_recent = std::ranges::min(ranks, {}, &RankLoad::recent_tokens).recent_tokens;
  return Cheapest(ranks, [&](const RankLoad& rank) {
    const double credit = kCacheWeight * (saved(rank.cached_tokens) - saved_anywhere) -
                          kFairness * (rank.recent_tokens - min_recent);
    return std::tuple(rank.suspect, !rank.has_sibling, QueuedWork(rank) - std::max(credit, 0.0),
                      rank.recent_tokens, rank.last_placement);
  });
}

int PickDecodeRank(std::span<const RankLoad> ranks, int tokens) {
  return Cheapest(ranks, [tokens](const RankLoad& rank) {
    const double work =
        rank.requests + static_cast<double>(rank.kv_tokens) / kDecodeBreakEvenContext;
    return std::tuple(rank.suspect, MustWait(rank, tokens), work / rank.max_batch,
                      rank.last_placement);
  });
}

}  // namespace tandem::scheduler
