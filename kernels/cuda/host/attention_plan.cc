#include "kernels/cuda/host/attention_plan.h"

#include <algorithm>

namespace tandem::kernels::cuda {

AttentionPlan PlanAttention(std::span<const SequenceInfo> sequences, int tokens, int parts) {
  std::vector<WorkItem> wholes;
  int64_t cost = 0;
  for (const SequenceInfo& s : sequences) {
    for (int row = 0; row < s.query_len; row += tokens) {
      const int count = std::min(tokens, s.query_len - row);
      const int start = s.context_len + row;
      wholes.push_back(
          {s.query_start + row, count, start, s.block_table_start, 0, start + count, -1});
      cost += PagesFor(start + count) + kItemCost;
    }
  }
  // A part wastes at most kItemCost, on a cut or on room too small to use, so the parts suffice.
  const int64_t budget = (cost + parts - 1) / parts + kItemCost;
  AttentionPlan plan{.part_begins = {0}};
  int64_t room = budget;
  int partials = 0;
  for (const WorkItem& whole : wholes) {
    const size_t first = plan.items.size();
    for (int begin = 0; begin < whole.end; begin = plan.items.back().end) {
      if (room <= kItemCost) {
        plan.part_begins.push_back(static_cast<int>(plan.items.size()));
        room = budget;
      }
      const int pages = std::min<int64_t>(PagesFor(whole.end - begin), room - kItemCost);
      WorkItem& item = plan.items.emplace_back(whole);
      item.begin = begin;
      item.end = std::min(whole.end, begin + pages * kPageTokens);
      room -= pages + kItemCost;
    }
    const std::span<WorkItem> items = std::span(plan.items).subspan(first);
    if (items.size() == 1) continue;
    plan.merges.push_back(
        {whole.first_row, whole.tokens, partials, static_cast<int>(items.size())});
    for (WorkItem& item : items) item.partial = partials++;
  }
  plan.part_begins.resize(parts + 1, static_cast<int>(plan.items.size()));
  plan.merges.resize(parts);
  return plan;
}

}  // namespace tandem::kernels::cuda
