// The scaler in a loop with simulated pools, through which requests flow like a liquid.
#include "server/lifecycle/scaler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "tests/server/support.h"

namespace tandem::server {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Ge;
using testing::Le;

constexpr double kTickSeconds = 0.25;
constexpr int kMaxBatch = 64;
constexpr int kPromptsAhead = 8;
constexpr int kWindowSeconds = 300;

struct Traffic {
  double per_second = 0;
  double prompt_seconds = 0;
  double answer_tokens = 0;
  // Every 10 s, the rate moves to within this share of its mean.
  double swing = 0;
};

class Scaling : public testing::Test {
 protected:
  Scaling() { Resize({1, 1}); }

  void Resize(const std::array<int, 2>& wanted) {
    for (const cluster::Pool pool : kPools) {
      std::vector<WorkerKey>& keys = keys_[IndexOf(pool)];
      changes += std::ssize(keys) != wanted[IndexOf(pool)] ? 1 : 0;
      for (; std::ssize(keys) > wanted[IndexOf(pool)]; keys.pop_back())
        registry_.Remove(keys.back());
      while (std::ssize(keys) < wanted[IndexOf(pool)]) {
        cluster::Hello hello = HelloOf(std::to_string(++last_key_), pool);
        hello.set_max_batch(kMaxBatch);
        ASSERT_TRUE(registry_.Add(keys.emplace_back(WorkerKey{last_key_}), hello, now_).ok());
      }
    }
  }

  std::array<int, 2> Desired() const {
    return {scaler.size(kPools[0]).desired, scaler.size(kPools[1]).desired};
  }

  // As in Kubernetes, the pools follow every 15 s. Returns each pool's peak size.
  std::array<int, 2> Run(const Traffic& traffic, int seconds, bool follow = true) {
    std::array<int, 2> peak{};
    double rate = 0;
    for (int tick = 0; tick < seconds / kTickSeconds; ++tick) {
      if (tick % 40 == 0) {
        rate = traffic.per_second *
               (1 + traffic.swing * std::uniform_real_distribution(-1.0, 1.0)(random_));
      }
      if (!keys_[0].empty() && !keys_[1].empty()) Flow(traffic, rate);
      now_ += std::chrono::milliseconds(std::lround(1000 * kTickSeconds));
      scaler.Tick(registry_, now_);
      if (follow && tick % 60 == 59) Resize(Desired());
      for (const int pool : {0, 1}) peak[pool] = std::max(peak[pool], Desired()[pool]);
    }
    return peak;
  }

  Scaler scaler{{.ttft_ms = 10'000, .tpot_ms = 50}, kWindowSeconds};
  int changes = 0;
  double queued = 0;
  double step_seconds = 0;

 private:
  // A decode step takes 20 ms, and 1 ms for each sequence.
  void Flow(const Traffic& traffic, double rate) {
    const auto prefills = static_cast<double>(keys_[0].size());
    const auto decodes = static_cast<double>(keys_[1].size());
    queued += rate * kTickSeconds;
    // Prefill runs ahead of a full decode pool, but only by a few prompts.
    const double places = std::max(decodes * kMaxBatch - answers_, 0.0);
    const double ahead = std::max(places + kPromptsAhead * prefills - finished_, 0.0);
    const double read = std::min({queued, ahead, prefills * kTickSeconds / traffic.prompt_seconds});
    const double reading = read * traffic.prompt_seconds / kTickSeconds;
    const double admitted = std::min(finished_ + read, places);
    queued -= read;
    finished_ += read - admitted;
    answers_ += admitted;
    Report(kPools[0], reading, reading, read, finished_ + reading, queued);

    const double loaded = std::min(answers_, decodes);
    step_seconds = 0.02 + 0.001 * std::max(answers_ / decodes, 1.0);
    const double tokens = std::min(kTickSeconds / step_seconds, traffic.answer_tokens) * answers_;
    const double batched = tokens * step_seconds / kTickSeconds;
    Report(kPools[1], std::min(loaded, batched), batched, tokens, reading + answers_, finished_);
    answers_ -= tokens / traffic.answer_tokens;
  }

  void Report(cluster::Pool pool, double loaded, double batched, double sampled, double running,
              double waiting) {
    cluster::Work work;
    work.set_loaded_seconds(loaded * kTickSeconds);
    work.set_sequence_seconds(batched * kTickSeconds);
    work.set_sampled(sampled);
    scaler.Add(pool, work);
    cluster::Heartbeat& heartbeat = registry_.Find(keys_[IndexOf(pool)].front())->heartbeat;
    heartbeat.set_running(static_cast<int>(std::lround(running)));
    heartbeat.set_waiting(static_cast<int>(std::lround(waiting)));
  }

  WorkerRegistry registry_{kVocabSize, 1000};
  std::array<std::vector<WorkerKey>, 2> keys_;
  uint64_t last_key_ = 0;
  Time now_;
  // The prompts that wait for decode's pages.
  double finished_ = 0;
  double answers_ = 0;
  std::mt19937 random_{1};
};

// 8 ranks' worth of prompts.
constexpr Traffic kLongPrompts{.per_second = 16, .prompt_seconds = 0.5, .answer_tokens = 10};
// 4,000 tokens a second. A rank that meets the target has at most 30 answers, and makes 600.
constexpr Traffic kLongAnswers{.per_second = 4, .prompt_seconds = 0.02, .answer_tokens = 1000};

TEST_F(Scaling, LongPromptsRaiseOnlyPrefill) {
  EXPECT_EQ(Run(kLongPrompts, 1200)[1], 1);
  EXPECT_EQ(Desired()[0], std::ceil(8 / 0.85));
  EXPECT_LT(queued, 1);
}

TEST_F(Scaling, LongAnswersRaiseOnlyDecodeUntilItMeetsItsTarget) {
  EXPECT_EQ(Run(kLongAnswers, 2400)[0], 1);
  EXPECT_THAT(Desired()[1], AllOf(Ge(7), Le(9)));
  EXPECT_LE(step_seconds, 0.05);
  EXPECT_LT(queued, 1);
}

TEST_F(Scaling, ALoadThatSwingsHardlyMovesThePools) {
  const Traffic swinging{
      .per_second = 8, .prompt_seconds = 0.5, .answer_tokens = 300, .swing = 0.3};
  Run(swinging, 1800);
  changes = 0;
  Run(swinging, 3600);
  EXPECT_LE(changes, 6);
}

TEST_F(Scaling, APoolShrinksOnlyAfterTheWindow) {
  Run(kLongPrompts, 1200);
  constexpr Traffic kNone{.prompt_seconds = 1, .answer_tokens = 1};
  Run(kNone, kWindowSeconds - 1);
  EXPECT_THAT(Desired(), ElementsAre(10, 1));
  Run(kNone, kWindowSeconds / 2);
  EXPECT_THAT(Desired(), ElementsAre(1, 1));
}

TEST_F(Scaling, ANewRouterKeepsThePoolsForAWindow) {
  Resize({5, 3});
  constexpr Traffic kLittle{.per_second = 0.1, .prompt_seconds = 1, .answer_tokens = 10};
  Run(kLittle, kWindowSeconds - 1);
  EXPECT_THAT(Desired(), ElementsAre(5, 3));
  Run(kLittle, 2);
  EXPECT_THAT(Desired(), ElementsAre(1, 1));
}

TEST_F(Scaling, AnOutageOfOnePoolShrinksNeither) {
  Run(kLongPrompts, 1200);
  Resize({10, 0});
  Run(kLongPrompts, 3 * kWindowSeconds, /*follow=*/false);
  EXPECT_THAT(Desired(), ElementsAre(10, 1));
}

}  // namespace
}  // namespace tandem::server
