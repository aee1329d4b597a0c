#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/awake_clock.h"
#include "base/status.h"
#include "base/timeouts.h"
#include "tandem/cluster/unit.pb.h"

namespace tandem::worker {

// A rank's heartbeat is a long poll, which the leader answers after this long at the latest: one
// second, or less if that is needed for five heartbeats to fit into the timeout.
inline Timeouts::Duration RankHeartbeatPeriod(const Timeouts& timeouts) {
  return std::min<Timeouts::Duration>(std::chrono::seconds(1), timeouts.rank_heartbeat / 5);
}

// The leader's list of a unit's ranks: which have joined, and whether all are alive. Time in which
// the leader itself is paused counts against no rank. Thread-safe.
class MemberList {
 public:
  using Clock = std::function<AwakeClock::Time()>;

  // `own` is the leader's introduction, whose settings the other ranks must match.
  MemberList(std::string unit_id, int ranks, cluster::Introduction own, bool tracing,
             const Timeouts& timeouts, Clock clock = std::chrono::steady_clock::now);

  const std::string& unit_id() const { return unit_id_; }

  // Answers a rank's heartbeat, as unit.proto describes. It blocks until there is news for the
  // rank, or for RankHeartbeatPeriod.
  absl::Status OnHeartbeat(const cluster::RankHeartbeatRequest& request,
                           cluster::RankHeartbeatResponse& response);
  // Makes every heartbeat fail from now on. Only the first cause is reported.
  void BreakUp(const std::string& cause);

 private:
  struct Entry {
    // A random number that is new at each start of the rank's process. 0 until it has joined.
    uint64_t incarnation = 0;
    cluster::Introduction introduction;
    AwakeClock::Time last_heartbeat;
    // Counted from the end of `pause_`.
    int heartbeats = 0;
  };

  // Advances `awake_clock_`, and notices if the leader has been paused.
  void ReadClock();
  // Sets `cause_`, unless there is one already.
  void SetCause(const std::string& cause);
  absl::Status Register(const cluster::RankHeartbeatRequest& request);
  // Notices when the unit has become complete, or has lost a rank.
  void CheckHeartbeats();
  cluster::Roster RosterFor(int rank) const;

  const std::string unit_id_;
  const cluster::Introduction own_;
  const bool tracing_;
  const Clock clock_;
  const Timeouts::Duration heartbeat_period_;
  const Timeouts::Duration heartbeat_timeout_;
  // Until the unit is complete, a rank that is silent for this long gives up its place.
  const Timeouts::Duration rendezvous_timeout_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Entry> ranks_;
  // Whether all ranks have joined.
  bool complete_ = false;
  // The leader's own rank sends a heartbeat in each period, which keeps this clock going.
  AwakeClock awake_clock_;
  AwakeClock::Time last_reminder_;
  // The leader's last pause that was long enough for the other ranks to give it up. It is kept
  // until all of them have shown that they did not.
  std::optional<AwakeClock::Duration> pause_;
  // Why the unit has broken up. Empty until then.
  std::string cause_;
};

}  // namespace tandem::worker
