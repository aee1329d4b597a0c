#include "engine/unit/overlap_chooser.h"

#include <gtest/gtest.h>

namespace tandem::engine {
namespace {

TEST(OverlapChooser, RanksChooseAlikeFromTheSlowestRanksTimes) {
  OverlapChooser ranks[] = {OverlapChooser(2), OverlapChooser(2)};
  int split_steps = 0;
  for (int step = 0; step < 100; ++step) {
    StepMetadata unit{.tokens = 16, .max_rank_tokens = 8};
    for (int rank = 0; rank < 2; ++rank) {
      StepMetadata own{.last_timed = ranks[rank].last_timed()};
      // By its own clock, rank 0 would never split.
      const bool was_split = own.last_timed.micro_batches == 2;
      own.last_timed.seconds = rank == 0 ? (was_split ? 2 : 1) : (was_split ? 3 : 5);
      unit.Merge(own);
    }
    const int micro_batches = ranks[0].BeginStep(unit).micro_batches;
    ASSERT_EQ(ranks[1].BeginStep(unit).micro_batches, micro_batches) << step;
    split_steps += micro_batches - 1;
    // A step stays in flight, as on a GPU.
    if (step == 0) continue;
    for (OverlapChooser& rank : ranks) rank.Finish();
  }
  EXPECT_GT(split_steps, 85);
}

TEST(OverlapChooser, TimesOnlyDecodeStepsThatCanBeSplit) {
  OverlapChooser chooser(2);
  const auto run = [&](const StepMetadata& unit) {
    const int micro_batches = chooser.BeginStep(unit).micro_batches;
    chooser.Finish();
    return micro_batches;
  };
  EXPECT_EQ(run({.tokens = 255, .max_rank_tokens = 255, .has_prefill = 1}), 1);
  EXPECT_EQ(run({.tokens = 256, .max_rank_tokens = 256, .has_prefill = 1}), 2);
  EXPECT_EQ(run({.tokens = 2, .max_rank_tokens = 1}), 1);
  EXPECT_EQ(chooser.last_timed().number, 0);
  run({.tokens = 3, .max_rank_tokens = 2});
  chooser.BeginUntimed();
  chooser.Finish();
  EXPECT_EQ(chooser.last_timed().number, 1);
  EXPECT_EQ(chooser.last_timed().tokens, 3);
}

}  // namespace
}  // namespace tandem::engine
