#include "scheduler/overlap_policy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <random>
#include <tuple>
#include <utility>

namespace tandem::scheduler {
namespace {

// A simulated unit. Its times have 3% of noise, one step in fifty is interrupted for ten times its
// length, and the first two steps after a change of way take three times as long.
class NoisyUnit {
 public:
  // The policy hears of a step `lag` steps after it has chosen it.
  NoisyUnit(int seed, size_t lag) : random_(seed), lag_(lag) {}

  struct Load {
    int tokens = 0;
    double unsplit_seconds = 0;
    double split_seconds = 0;
  };

  // Returns the time without noise, divided by that of always taking the faster way.
  double Slowdown(int steps, const std::function<Load(int step)>& load_at) {
    double taken = 0;
    double best = 0;
    for (int step = 0; step < steps; ++step) {
      const Load load = load_at(step);
      const int micro_batches = policy_.Choose(load.tokens).micro_batches;
      double seconds = micro_batches == 2 ? load.split_seconds : load.unsplit_seconds;
      taken += seconds;
      best += std::min(load.split_seconds, load.unsplit_seconds);
      same_way_ = micro_batches == std::exchange(last_way_, micro_batches) ? same_way_ + 1 : 0;
      seconds *= std::uniform_real_distribution(1.0, 1.03)(random_);
      seconds *= (same_way_ < 2 ? 3 : 1) * (random_() % 50 == 0 ? 10 : 1);
      unheard_.emplace_back(load.tokens, micro_batches, seconds);
      if (unheard_.size() <= lag_) continue;
      std::apply(std::bind_front(&OverlapPolicy::Record, &policy_), unheard_.front());
      unheard_.pop_front();
    }
    return taken / best;
  }
  double Slowdown(int steps, Load load) {
    return Slowdown(steps, [load](int) { return load; });
  }

 private:
  OverlapPolicy policy_;
  std::mt19937 random_;
  const size_t lag_;
  std::deque<std::tuple<int, int, double>> unheard_;
  int last_way_ = 1;
  int same_way_ = 0;
};

TEST(OverlapPolicy, LosesLittleAgainstTheFasterWayWhicheverThatIs) {
  for (int seed = 0; seed < 30; ++seed) {
    for (const double split_seconds : {0.55, 0.8, 0.95, 1.0, 1.05, 1.3, 1.9}) {
      NoisyUnit unit(seed, seed % 3);
      EXPECT_LT(unit.Slowdown(10'000, {9000, 1, split_seconds}), 1.015)
          << "seed " << seed << ", split " << split_seconds;
    }
  }
}

TEST(OverlapPolicy, DecidesWithinTwelveSteps) {
  OverlapPolicy policy;
  int trial_steps = 0;
  for (int step = 0; step < 12; ++step) {
    const OverlapPolicy::Choice choice = policy.Choose(100);
    EXPECT_EQ(choice.is_trial, choice.micro_batches == 2);
    trial_steps += choice.is_trial ? 1 : 0;
    policy.Record(100, choice.micro_batches, choice.micro_batches == 2 ? 0.7 : 1);
  }
  EXPECT_EQ(trial_steps, 4);
  // Sizes that it has not seen follow their neighbour.
  for (const int tokens : {100, 10, 1000}) {
    EXPECT_EQ(policy.Choose(tokens).micro_batches, 2);
    EXPECT_FALSE(policy.Choose(tokens).is_trial);
  }
}

TEST(OverlapPolicy, SplitsOnlyTheSizesAtWhichThatPays) {
  for (int seed = 0; seed < 10; ++seed) {
    std::mt19937 random(seed);
    int tokens = 100;
    // Reading the weights takes a second. A token takes as long on the network as on the device.
    const auto wandering = [&](int) {
      tokens = std::clamp(tokens + static_cast<int>(random() % 7) - 3, 10, 400);
      const double compute = tokens / 100.0;
      return NoisyUnit::Load{tokens, 1 + 2 * compute, 2 + compute};
    };
    EXPECT_LT(NoisyUnit(seed, 1).Slowdown(50'000, wandering), 1.025) << seed;
  }
}

TEST(OverlapPolicy, FollowsAChangeOfTheNetwork) {
  NoisyUnit unit(1, 1);
  for (const double split_seconds : {1.4, 0.7, 1.2, 0.9}) {
    unit.Slowdown(1200, {128, 1, split_seconds});
    EXPECT_LT(unit.Slowdown(3000, {128, 1, split_seconds}), 1.015) << split_seconds;
  }
}

TEST(OverlapPolicy, ASteadyDriftDoesNotHideASmallGain) {
  for (const double drift : {-0.02, 0.02}) {
    for (const double split_factor : {0.97, 1.03}) {
      OverlapPolicy policy;
      for (int step = 0; step < 12; ++step) {
        const int micro_batches = policy.Choose(100).micro_batches;
        const double factor = micro_batches == 2 ? split_factor : 1;
        policy.Record(100, micro_batches, (1 + drift * step) * factor);
      }
      EXPECT_EQ(policy.Choose(100).micro_batches, split_factor < 1 ? 2 : 1) << drift;
    }
  }
}

}  // namespace
}  // namespace tandem::scheduler
