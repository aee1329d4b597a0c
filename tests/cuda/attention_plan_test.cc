#include "kernels/cuda/host/attention_plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

namespace tandem::kernels::cuda {
namespace {

TEST(AttentionPlan, CoversEachContextOnceInEvenParts) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::vector<SequenceInfo> sequences(random() % 40);
    int rows = 0;
    for (SequenceInfo& s : sequences) {
      s = {rows, static_cast<int>(random() % 7), static_cast<int>(random() % (2 << random() % 17))};
      rows += s.query_len;
    }
    const int parts = 1 + static_cast<int>(random() % 132);
    const AttentionPlan plan = PlanAttention(sequences, 1 + static_cast<int>(random() % 4), parts);
    ASSERT_EQ(std::ssize(plan.part_begins), parts + 1);
    ASSERT_EQ(plan.merges.back().tokens, 0);

    std::map<int, int> covered;
    std::vector<int> costs(parts);
    for (int part = 0; part < parts; ++part) {
      for (int i = plan.part_begins[part]; i < plan.part_begins[part + 1]; ++i) {
        const WorkItem& item = plan.items[i];
        ASSERT_EQ(item.begin % kPageTokens, 0);
        ASSERT_LT(item.partial, 2 * parts);
        ASSERT_EQ(item.partial < 0, item.begin == 0 && item.end == item.start + item.tokens);
        for (int row = item.first_row; row < item.first_row + item.tokens; ++row) {
          ASSERT_EQ(std::exchange(covered[row], item.end), item.begin);
        }
        costs[part] += PagesFor(item.end - item.begin) + kItemCost;
      }
    }
    for (const SequenceInfo& s : sequences) {
      for (int i = 0; i < s.query_len; ++i)
        ASSERT_GT(covered[s.query_start + i], s.context_len + i);
    }
    EXPECT_LE(std::ranges::max(costs),
              std::accumulate(costs.begin(), costs.end(), 0) / parts + 1 + kItemCost);
  }
}

}  // namespace
}  // namespace tandem::kernels::cuda
