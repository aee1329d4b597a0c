// The pools that a simulation runs.
#pragma once

#include <limits>

#include "base/token.h"
#include "tools/planner/simulation/conditions.h"
#include "tools/planner/unit.h"

namespace tandem::planner {

struct PoolLayout {
  // Its `overlap` says whether a step may overlap, and its `draft_tokens` how many it may draft.
  Unit unit;
  int units = 1;
  // --chunk-tokens in prefill, and --max-batch in decode.
  int batch = 0;
  // If these are set, the workers' policies decide for each step whether to overlap and to draft.
  bool auto_overlap = false;
  bool auto_drafts = false;
  // The size of a rank's KV cache.
  int kv_pages = 0;
};

// The pages that fit that many bytes of a rank. Their tokens always fit an int.
inline int PagesIn(double bytes, const Unit& unit) {
  const double tokens = std::min<double>(bytes / unit.KvBytes(), std::numeric_limits<int>::max());
  return static_cast<int>(tokens / kPageTokens);
}

struct Deployment {
  PoolLayout prefill;
  PoolLayout decode;
  Conditions conditions;
};

}  // namespace tandem::planner
