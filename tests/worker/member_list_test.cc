#include "worker/unit/member_list.h"

#include <gtest/gtest.h>

namespace tandem::worker {
namespace {

TEST(MemberList, FiveHeartbeatsFitIntoTheTimeout) {
  using std::chrono::milliseconds;
  EXPECT_EQ(RankHeartbeatPeriod({}), milliseconds(1000));
  EXPECT_EQ(RankHeartbeatPeriod({.rank_heartbeat = milliseconds(500)}), milliseconds(100));
  EXPECT_EQ(RankHeartbeatPeriod({.rank_heartbeat = std::chrono::hours(1)}), milliseconds(1000));
}

// A unit of three ranks, on a clock that the test moves. A heartbeat's period is 10 ms.
class FormedUnit : public testing::Test {
 protected:
  FormedUnit() {
    request_.mutable_introduction()->mutable_mesh_port()->set_secret("secret");
    EXPECT_EQ(Beat({0, 1, 2}), absl::OkStatus());
    request_.clear_introduction();
    request_.set_unit_id("unit");
  }

  // Lets one period pass, and sends these ranks' heartbeats. Returns the last one's answer.
  absl::Status Beat(const std::vector<int>& ranks) {
    now += std::chrono::milliseconds(10);
    absl::Status status;
    for (const int rank : ranks) {
      request_.set_rank(rank);
      request_.set_incarnation(rank + 1);
      cluster::RankHeartbeatResponse response;
      status = members.OnHeartbeat(request_, response);
    }
    return status;
  }

  // Only these ranks go on, until the unit breaks up. Returns the cause.
  std::string BeatUntilBrokenUp(const std::vector<int>& ranks) {
    absl::Status status;
    for (int period = 0; period < 6 && status.ok(); ++period) status = Beat(ranks);
    EXPECT_TRUE(absl::IsAborted(status));
    return std::string(Message(status));
  }

  AwakeClock::Time now;
  MemberList members{"unit",
                     /*ranks=*/3,
                     {},
                     /*tracing=*/false,
                     {.rank_heartbeat = std::chrono::milliseconds(50)},
                     [this] { return now; }};

 private:
  cluster::RankHeartbeatRequest request_;
};

TEST_F(FormedUnit, ARankThatIsSilentForTheTimeoutBreaksItUp) {
  for (int period = 0; period < 5; ++period) EXPECT_EQ(Beat({0, 2}), absl::OkStatus());
  EXPECT_EQ(Beat({0}), absl::AbortedError("rank 1 was silent for 0.05 s"));
}

TEST_F(FormedUnit, OutlivesAPauseOfAllItsRanksAndThenNamesARealFault) {
  now += std::chrono::hours(1);
  EXPECT_EQ(Beat({0}), absl::OkStatus());
  for (int period = 0; period < 2; ++period) EXPECT_EQ(Beat({0, 1, 2}), absl::OkStatus());
  EXPECT_EQ(BeatUntilBrokenUp({0, 1}), "rank 2 was silent for 0.05 s");
}

TEST_F(FormedUnit, ALeaderBlamesItsOwnPauseForRanksThatFellSilent) {
  now += std::chrono::seconds(7);
  // These were sent before the ranks gave up.
  EXPECT_EQ(Beat({0, 1, 2}), absl::OkStatus());
  EXPECT_EQ(BeatUntilBrokenUp({0}),
            "rank 0 was paused for about 7.0 s, and the other ranks did not wait");
}

TEST_F(FormedUnit, ALeaderBlamesItsOwnPauseForRanksThatAreGone) {
  now += std::chrono::seconds(7);
  members.BreakUp("rank 1 is gone");
  EXPECT_EQ(BeatUntilBrokenUp({0}),
            "rank 0 was paused for about 7.0 s, and the other ranks did not wait");
}

}  // namespace
}  // namespace tandem::worker
