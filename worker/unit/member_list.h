#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <vector>

#include "base/status.h"
#include "tandem/cluster/unit.pb.h"

namespace tandem::worker {

// The leader answers a pulse after this long at the latest.
inline constexpr std::chrono::seconds kPulsePeriod{1};
// A rank, or a leader, that is silent for this long is gone.
inline constexpr std::chrono::seconds kRankSilence{5};

// The leader's list of a unit's ranks: who has come, and whether all are alive. Thread-safe.
class Roll {
 public:
  // `own` is the leader's introduction, which the others must match.
  Roll(std::string unit_id, cluster::Introduction own, bool tracing);

  const std::string& unit_id() const { return unit_id_; }

  // As UnitService.Pulse.
  absl::Status Pulse(const cluster::PulseRequest& request, cluster::PulseResponse& response);
  // Only the first cause counts.
  void BreakUp(const std::string& cause);

 private:
  using Clock = std::chrono::steady_clock;
  struct Entry {
    uint64_t life = 0;
    cluster::Introduction introduction;
    Clock::time_point heard;
  };

  absl::Status Enter(const cluster::PulseRequest& request);
  void LookForSilence();
  cluster::Roster RosterFor(int rank) const;

  const std::string unit_id_;
  const cluster::Introduction own_;
  const bool tracing_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Entry> ranks_;
  bool complete_ = false;
  Clock::time_point last_reminder_ = Clock::now();
  std::string cause_;
};

}  // namespace tandem::worker
