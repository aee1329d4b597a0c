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

TEST(MemberList, ARankThatIsSilentForTheTimeoutBreaksTheUnitUp) {
  cluster::RankHeartbeatRequest request;
  for (const char* address : {"a", "b"})
    request.mutable_introduction()->add_group_addresses(address);
  MemberList members("unit", request.introduction(), /*tracing=*/false,
                     {.rank_heartbeat = std::chrono::milliseconds(50)});
  // The two ranks take turns until their heartbeats have come close enough together.
  cluster::RankHeartbeatResponse response;
  for (int rank = 0; !response.has_roster(); rank = 1 - rank) {
    request.set_rank(rank);
    request.set_incarnation(rank + 1);
    ASSERT_EQ(members.OnHeartbeat(request, response), absl::OkStatus());
  }

  // Only the rank that completed the unit goes on.
  request.clear_introduction();
  request.set_unit_id("unit");
  absl::Status status;
  while (status.ok()) status = members.OnHeartbeat(request, response);
  EXPECT_EQ(status,
            absl::AbortedError(fmt::format("rank {} was silent for 0.05 s", 1 - request.rank())));
}

}  // namespace
}  // namespace tandem::worker
