// A rank that was stopped or frozen for long finds its unit gone when it runs again. It must then
// name its own pause as the cause, and not the ranks that left because of it.
#pragma once

#include <fmt/core.h>

#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "base/timeouts.h"

namespace tandem::worker {

inline std::string PausedRankCause(int rank, std::chrono::steady_clock::duration pause) {
  return fmt::format("rank {} was paused for about {:.1f} s, and the other ranks did not wait",
                     rank, std::chrono::duration<double>(pause).count());
}

// Remembers a rank's last long pause, until the leader's answers show that the unit has outlived
// it. Thread-safe.
class OwnPause {
 public:
  OwnPause(int rank, const Timeouts& timeouts)
      : rank_(rank), long_pause_(timeouts.rank_heartbeat * 4 / 5) {}

  // Forgets the time before the unit was complete.
  void Reset() {
    const std::lock_guard lock(mutex_);
    last_awake_ = std::chrono::steady_clock::now();
    answers_due_ = 0;
  }

  // Call this several times within the heartbeats' timeout.
  void NoteAwake() {
    const std::lock_guard lock(mutex_);
    const auto now = std::chrono::steady_clock::now();
    const auto gap = now - std::exchange(last_awake_, now);
    if (gap <= long_pause_) return;
    pause_ = gap;
    // The first answer may have been sent during the pause.
    answers_due_ = 2;
  }

  // Call this for each heartbeat that has succeeded.
  void NoteAnswer() {
    NoteAwake();
    const std::lock_guard lock(mutex_);
    if (answers_due_ > 0) --answers_due_;
  }

  // Why the leader is lost, if a pause explains it.
  std::optional<std::string> Cause() {
    NoteAwake();
    const std::lock_guard lock(mutex_);
    if (answers_due_ == 0) return std::nullopt;
    return PausedRankCause(rank_, pause_);
  }

 private:
  const int rank_;
  // The last heartbeat before a pause may be a fifth of the timeout old already.
  const Timeouts::Duration long_pause_;
  std::mutex mutex_;
  std::chrono::steady_clock::time_point last_awake_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::duration pause_{};
  int answers_due_ = 0;
};

}  // namespace tandem::worker
