// Routing policies: which rank of a pool gets a request.
#pragma once

#include <cstdint>
#include <span>

namespace tandem::scheduler {

// A rank that could take the request.
struct RankLoad {
  // The requests that are placed on it, and the sum of their lengths when they were placed.
  int requests = 0;
  int64_t tokens = 0;
  // The sum of the squares of those lengths. Attention over a prompt takes time in proportion.
  int64_t squared_tokens = 0;
  // The capacity of its used KV pages and of its free ones, in tokens.
  int64_t kv_tokens = 0;
  int64_t free_tokens = 0;
  int max_batch = 1;
  // The serial number of its latest placement. It breaks ties, so idle ranks go round-robin.
  uint64_t last_placement = 0;
  // An attempt has lately failed there, so the rank may be dead without anybody knowing yet.
  bool suspect = false;

  // The rest is only for prefill, where the sums above leave out cached tokens.
  // The length of the prompt's prefix that the rank has cached or is computing.
  int cached_tokens = 0;
  // Another choice of the same prompt (n > 1) was placed there.
  bool has_sibling = false;
  // A decaying sum of the tokens that it has been given.
  double recent_tokens = 0;
};

// Each placement multiplies every rank's `recent_tokens` by the decay, and then adds the charge to
// the picked rank's. A prompt's cached prefix is hot if another prompt on that rank is using it.
double RecentTokensDecay(int ranks);
double RecentTokensCharge(std::span<const RankLoad> ranks, int picked, int tokens, bool hot_prefix);

// Both functions below return an index into `ranks`, which must not be empty. They pick a suspect
// only if all ranks are suspects.

// Cache-aware routing. It picks the rank with the least queued work, less a credit for the prompt's
// cached tokens. A rank that has lately had more than its share loses that credit, so a prefix that
// all prompts have, such as a system prompt, is replicated to other ranks.
int PickPrefillRank(std::span<const RankLoad> ranks);

// Whether a sequence of `tokens` tokens would have to queue on this decode rank.
inline bool MustWait(const RankLoad& rank, int tokens) {
  return rank.free_tokens < tokens || rank.requests >= rank.max_batch;
}

// Prefers the ranks that have pages for `tokens` and room in their batch. Among those it picks the
// least loaded, counting both the requests and the KV that they read in each step.
int PickDecodeRank(std::span<const RankLoad> ranks, int tokens);

}  // namespace tandem::scheduler
