// Routing policies: which unit of a pool gets a request, and which rank in that unit.
//
// All ranks of a unit step together. So a prompt waits for the whole unit's queue, and an answer
// advances at the pace of the unit's slowest rank. Each policy takes time in proportion to the
// number of ranks.
#pragma once

#include <cstdint>
#include <span>

namespace tandem::scheduler {

// The work of computing a prompt's positions from `start` to `end`, in units of one token's GEMMs.
constexpr double PromptWork(double start, double end) {
  // In DeepSeek-V3, all of a token's GEMMs cost as much as attending to this many positions.
  constexpr double kBreakEvenContext = 16384;
  return (end - start) * (1 + (start + end) / 2 / kBreakEvenContext);
}

// A rank that could take the request.
struct RankLoad {
  int requests = 0;
  // The capacity of its used KV pages and of its free ones, in tokens.
  int64_t kv_tokens = 0;
  int64_t free_tokens = 0;
  // The serial number of its latest placement. It breaks ties, so idle ranks go round-robin.
  uint64_t last_placement = 0;

  // The rest is only for prefill. This is the PromptWork of the prompts that it owns.
  double work = 0;
  // A decaying sum of the tokens that it has been given.
  double recent_tokens = 0;
  // The length of the prompt's prefix that the rank has cached or is computing.
  int cached_tokens = 0;
  // Another choice of the same prompt (n > 1) was placed there.
  bool has_sibling = false;
};

struct UnitLoad {
  // Not empty.
  std::span<const RankLoad> ranks;
  // An attempt has lately failed there, so the unit may be dead without anybody knowing yet.
  bool suspect = false;
  // For prefill: the PromptWork that all of its prompts still need.
  double work_left = 0;
  // For decode: the most requests on one rank, and the result of LongestOfLate.
  int max_batch = 1;
  double longest = 0;
};

// Indexes into the units, and into that unit's ranks.
struct Pick {
  int unit = 0;
  int rank = 0;

  bool operator==(const Pick&) const = default;
};

// Both policies need at least one unit. They pick a suspect only if all units are suspects.

// Cache-aware routing for a prompt of `tokens` tokens. In each unit it finds the rank that owns the
// least work, less a credit for the prompt's cached tokens. It then picks the unit that would be
// done with its queue and this prompt soonest, less that rank's credit. A rank that has lately had
// more than its share loses the credit, so a prefix that all prompts have, such as a system prompt,
// is replicated to other ranks.
Pick PickPrefillRank(std::span<const UnitLoad> units, int tokens);

// Each placement multiplies every rank's `recent_tokens` by the decay, and then adds the charge to
// the picked rank's. A prompt's cached prefix is hot if another prompt on that rank is using it.
double RecentTokensDecay(int ranks);
double RecentTokensCharge(std::span<const UnitLoad> units, Pick pick, int tokens, bool hot_prefix);

// Whether a sequence of `tokens` tokens would have to queue on this decode rank.
inline bool MustWait(const RankLoad& rank, int max_batch, int tokens) {
  return rank.free_tokens < tokens || rank.requests >= max_batch;
}

// Prefers the ranks that have pages for `tokens` and room in their batch. A rank's load counts its
// requests and the KV that they read in each step. In each unit, it finds the fullest rank that
// stays within a small margin of the mean, or else the emptiest. That leaves a few ranks light, for
// the rare long sequence that would make any average rank the slowest. It then picks the unit whose
// step would be shortest.
Pick PickDecodeRank(std::span<const UnitLoad> units, int tokens);

// The unit's new `longest` once it has been given a sequence of `tokens` tokens. This is a maximum
// that decays over a few generations of its requests.
double LongestOfLate(const UnitLoad& unit, int tokens);

}  // namespace tandem::scheduler
