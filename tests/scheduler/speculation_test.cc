#include "scheduler/speculation.h"

#include <gtest/gtest.h>

#include <random>

namespace tandem::scheduler {
namespace {

// A simulated worker. A plain step takes a second, and one in fifty is interrupted for ten.
class Simulation {
 public:
  // Returns the share of 1,000 steps that drafted.
  double DraftShare(int sequences, double acceptance, double drafting_seconds) {
    int drafting_steps = 0;
    for (int i = 0; i < 1000; ++i) {
      const bool verifies = drafted_;
      drafted_ = policy_.ShouldDraft(sequences);
      drafting_steps += drafted_ ? 1 : 0;
      const int accepted =
          verifies ? std::binomial_distribution(sequences, acceptance)(random_) : 0;
      const double half = (drafting_seconds - 1) / 2;
      const double seconds =
          1 + (verifies ? half : 0) + (drafted_ ? half : 0) + (random_() % 50 == 0 ? 10 : 0);
      policy_.Record({sequences, drafted_, accepted, seconds});
    }
    return drafting_steps / 1000.0;
  }

 private:
  SpeculationPolicy policy_;
  std::mt19937 random_{1};
  bool drafted_ = true;
};

TEST(SpeculationPolicy, DraftsWhileThatPays) {
  EXPECT_GT(Simulation().DraftShare(1, 0.85, 1.2), 0.9);
}

TEST(SpeculationPolicy, BacksOffWhenFewDraftsAreRight) {
  EXPECT_LT(Simulation().DraftShare(1, 0.05, 1.3), 0.1);
}

TEST(SpeculationPolicy, NoTimingMakesUpForDraftsThatAreNeverRight) {
  EXPECT_LT(Simulation().DraftShare(1, 0, 0.5), 0.15);
}

TEST(SpeculationPolicy, BacksOffOnlyAtTheBatchSizeThatLoses) {
  Simulation simulation;
  EXPECT_LT(simulation.DraftShare(32, 0.85, 2.1), 0.1);
  EXPECT_GT(simulation.DraftShare(2, 0.85, 1.2), 0.9);
  EXPECT_LT(simulation.DraftShare(32, 0.85, 2.1), 0.1);
}

TEST(SpeculationPolicy, ATrialOfOverlapDoesNotStopTheDrafts) {
  for (const bool is_typical : {false, true}) {
    SpeculationPolicy policy;
    for (int i = 0; i < 20; ++i) {
      const bool drafts = policy.ShouldDraft(8);
      policy.Record({8, drafts, 7, drafts ? 1.3 : 1});
    }
    for (int i = 0; i < 4; ++i) policy.Record({8, true, 7, 2.5, is_typical});
    EXPECT_EQ(policy.ShouldDraft(8), !is_typical);
  }
}

TEST(SpeculationPolicy, ResumesWhenAcceptanceRecovers) {
  Simulation simulation;
  EXPECT_LT(simulation.DraftShare(1, 0.05, 1.3), 0.1);
  simulation.DraftShare(1, 0.9, 1.3);
  EXPECT_GT(simulation.DraftShare(1, 0.9, 1.3), 0.9);
}

}  // namespace
}  // namespace tandem::scheduler
