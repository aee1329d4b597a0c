// What a sequence needs of a pool, and the rank that it is given.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/cache_namespace.h"
#include "base/page_tags.h"
#include "server/lifecycle/types.h"
#include "tandem/cluster/worker.pb.h"

namespace tandem::server {

struct Demand {
  cluster::Pool pool;
  // The sequence's length now, and the length that its worker must be able to hold, in tokens.
  int length = 0;
  int needed_context = 0;
  // Only for prefill: the hashes of the prompt's full pages.
  std::vector<PageTag> tags;
  // The prompt is shared by several choices (n > 1), and one more tag stands for that group.
  bool has_group_tag = false;
};

// Hashes the prompt. A prompt that is to be scored gets no tags, since it must be computed whole.
inline Demand PrefillDemand(const cluster::Sequence& sequence, int needed_context) {
  Demand demand{cluster::POOL_PREFILL, sequence.tokens_size(), needed_context};
  if (sequence.score_prompt()) return demand;
  const uint64_t group = demand.length == sequence.prompt_length() ? sequence.choice_group() : 0;
  demand.tags = TagPages(std::span(sequence.tokens().data(), sequence.prompt_length()),
                         CacheNamespace(sequence.cache_owner(), sequence.cache_salt()), group);
  demand.has_group_tag = group != 0;
  return demand;
}

enum class PlacementId : uint64_t {};

// The prefill or the decode half of an attempt, on one rank.
struct Placement {
  PlacementId id{};
  WorkerKey worker{};
  int rank = 0;
  // What it adds to the rank's load: the tokens that are not cached, and their PromptWork.
  int tokens = 0;
  int64_t work = 0;
};

}  // namespace tandem::server
