#include "worker/watchdog.h"

#include <gmock/gmock.h>

#include <future>

namespace tandem::worker {
namespace {

class Stalls : public testing::Test {
 protected:
  // Returns the pace after this many seconds, in which the same happens in each.
  Pace Pass(StallDetector& detector, int seconds, bool ran_inbox, bool computed) {
    Pace pace;
    for (int i = 0; i < seconds; ++i) {
      pace = detector.Update(now += std::chrono::seconds(1), ran_inbox, computed);
    }
    return pace;
  }

  AwakeClock::Time now;
  StallDetector cpu{Timeouts().step_progress, /*asynchronous=*/false};
  StallDetector gpu{Timeouts().step_progress, /*asynchronous=*/true};
};

TEST_F(Stalls, AnIdleLoopAndAStepOfAnHourAreNoneButTwentySecondsOfNothingIsOne) {
  EXPECT_FALSE(Pass(cpu, 3600, /*ran_inbox=*/true, /*computed=*/false).stalled);
  EXPECT_FALSE(Pass(cpu, 3600, /*ran_inbox=*/false, /*computed=*/true).stalled);
  EXPECT_FALSE(Pass(cpu, 19, false, false).stalled);
  const Pace pace = Pass(cpu, 1, false, false);
  EXPECT_TRUE(pace.stalled);
  EXPECT_FALSE(pace.computing);
}

TEST_F(Stalls, APauseOfTheWholeProcessIsNone) {
  Pass(cpu, 1, true, false);
  now += std::chrono::hours(1);
  EXPECT_FALSE(Pass(cpu, 1, false, false).stalled);
}

TEST_F(Stalls, AGpusStepsMayGrowPastTheTimeout) {
  for (const int seconds : {10, 25, 60}) {
    EXPECT_FALSE(Pass(gpu, seconds, false, false).stalled);
    Pass(gpu, 1, true, true);
  }
  EXPECT_TRUE(Pass(gpu, 180, false, false).stalled);
}

TEST(Watchdog, CallsWhenNobodyRunsTheInbox) {
  Inbox inbox;
  std::promise<void> called;
  const Watchdog watchdog(inbox, {Timeouts::Duration(20), false}, [&] { called.set_value(); });
  called.get_future().wait();
  EXPECT_TRUE(watchdog.pace().stalled);
}

}  // namespace
}  // namespace tandem::worker
