#include "scheduler/overlap.h"

#include <gtest/gtest.h>

#include <vector>

namespace tandem::scheduler {
namespace {

int Split(const std::vector<TokenRun>& runs) { return FirstMicroBatchTokens(runs); }

TEST(Overlap, EqualSequencesAreHalved) {
  EXPECT_EQ(Split({}), 0);
  EXPECT_EQ(Split(std::vector<TokenRun>(10, {300, 2})), 10);
}

TEST(Overlap, ALongPromptIsSplitWhereItsAttentionIsHalved) {
  // The cost of c tokens is 4096 c + c² / 2. At c = 5063 it is half of the cost at c = 8192.
  EXPECT_NEAR(Split({{0, 8192}}), 5063, 1);
}

TEST(Overlap, ALongContextWeighsAsMuchAsManyShortOnes) {
  std::vector<TokenRun> runs(10, {0, 1});
  runs[0].start = 8 * 4096;
  EXPECT_EQ(Split(runs), 1);
}

}  // namespace
}  // namespace tandem::scheduler
