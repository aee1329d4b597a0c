#include "server/lifecycle/try_counter.h"

#include <gtest/gtest.h>

#include <array>

namespace tandem::server {
namespace {

class Tries : public testing::Test {
 protected:
  using Reporter = TryCounter::Reporter;

  // Each returns whether a failure that comes after the last one's window is a new fault.
  bool Report(Reporter reporter) { return Count({kStage, pair_, std::nullopt, reporter}); }
  bool Lose(Incarnation worker, Time last_heard) {
    return Count({kStage, {&worker, 1}, TryCounter::LostWorker{worker, last_heard}});
  }

  Time now_;

 private:
  static constexpr auto kStage = TryCounter::Stage::kNoToken;

  bool Count(const TryCounter::Failure& failure) {
    return tries_.Count(failure, now_ += 2 * kFaultWindow, std::nullopt);
  }

  const std::array<Incarnation, 2> pair_ = {Incarnation{1}, Incarnation{2}};
  TryCounter tries_;
};

TEST_F(Tries, EachEndOfALinkReportsOneBreakOnce) {
  EXPECT_TRUE(Report(Reporter::kDecode));
  EXPECT_FALSE(Report(Reporter::kPrefill));
  EXPECT_TRUE(Report(Reporter::kPrefill));
  EXPECT_TRUE(Report(Reporter::kDecode));
  EXPECT_TRUE(Report(Reporter::kDecode));
}

TEST_F(Tries, AWorkerThatFellSilentBeforeTheLastFaultIsPartOfIt) {
  const Time before = now_;
  EXPECT_TRUE(Lose(Incarnation{1}, before));
  EXPECT_FALSE(Lose(Incarnation{2}, before));
  EXPECT_TRUE(Lose(Incarnation{3}, now_));
}

}  // namespace
}  // namespace tandem::server
