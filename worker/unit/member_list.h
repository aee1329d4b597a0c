#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <vector>

#include "base/status.h"
#include "base/timeouts.h"
#include "tandem/cluster/unit.pb.h"

namespace tandem::worker {

// A rank's heartbeat is a long poll, which the leader answers after this long at the latest: one
// second, or less if that is needed for five heartbeats to fit into the timeout.
inline Timeouts::Duration RankHeartbeatPeriod(const Timeouts& timeouts) {
  return std::min<Timeouts::Duration>(std::chrono::seconds(1), timeouts.rank_heartbeat / 5);
}

// The leader's list of a unit's ranks: which have joined, and whether all are alive. Thread-safe.
class MemberList {
 public:
  // `own` is the leader's introduction, whose settings the other ranks must match.
  MemberList(std::string unit_id, cluster::Introduction own, bool tracing,
             const Timeouts& timeouts);

  const std::string& unit_id() const { return unit_id_; }

  // Answers a rank's heartbeat, as unit.proto describes. It blocks until there is news for the
  // rank, or for RankHeartbeatPeriod.
  absl::Status OnHeartbeat(const cluster::RankHeartbeatRequest& request,
                           cluster::RankHeartbeatResponse& response);
  // Makes every heartbeat fail from now on. Only the first cause is reported.
  void BreakUp(const std::string& cause);

 private:
  using Clock = std::chrono::steady_clock;
  struct Entry {
    // A random number that is new at each start of the rank's process. 0 until it has joined.
    uint64_t incarnation = 0;
    cluster::Introduction introduction;
    Clock::time_point last_heartbeat;
  };

  absl::Status Register(const cluster::RankHeartbeatRequest& request);
  // Notices when the unit has become complete, or has lost a rank.
  void CheckHeartbeats();
  cluster::Roster RosterFor(int rank) const;

  const std::string unit_id_;
  const cluster::Introduction own_;
  const bool tracing_;
  const Timeouts::Duration heartbeat_period_;
  const Timeouts::Duration heartbeat_timeout_;
  // Until the unit is complete, a rank that is silent for this long gives up its place.
  const Timeouts::Duration rendezvous_timeout_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Entry> ranks_;
  // Whether all ranks have joined.
  bool complete_ = false;
  Clock::time_point last_reminder_ = Clock::now();
  // Why the unit has broken up. Empty until then.
  std::string cause_;
};

}  // namespace tandem::worker
