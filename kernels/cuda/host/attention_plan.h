// Distributes attention over a GPU's thread blocks, so that they finish together however uneven the
// contexts are. All layers of a step use one plan.
#pragma once

#include <span>
#include <vector>

#include "kernels/cuda/args/attention.h"
#include "kernels/ops/attention.h"

namespace tandem::kernels::cuda {

// The fields of AttentionArgs with the same names.
struct AttentionPlan {
  std::vector<int32_t> part_begins;
  std::vector<WorkItem> items;
  std::vector<Merge> merges;
};

// The fixed cost of a work item, in pages of context.
inline constexpr int kItemCost = 4;

// A work item has at most `tokens` of a sequence's query tokens. Partial results are numbered below
// 2 × `parts`.
AttentionPlan PlanAttention(std::span<const SequenceInfo> sequences, int tokens, int parts);

}  // namespace tandem::kernels::cuda
