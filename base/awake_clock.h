// A process that was stopped (SIGSTOP, a frozen VM, a thread that got no core) has not listened
// meanwhile, so that time says nothing about its peers. Timeouts are therefore measured in the time
// for which the one who waits was awake.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

namespace tandem {

// A clock that stands still while its owner does not run. The owner must call Advance more often
// than `max_gap`: a longer gap is taken for a pause, and counts only as `max_gap`. Not thread-safe.
class AwakeClock {
 public:
  using Time = std::chrono::steady_clock::time_point;
  using Duration = std::chrono::steady_clock::duration;

  explicit AwakeClock(Duration max_gap) : max_gap_(max_gap) {}

  // `now` is the real time. Returns the real time that has passed since the last call.
  Duration Advance(Time now) {
    const Duration gap = std::max(now - std::exchange(last_, now).value_or(now), Duration::zero());
    now_ += std::min(gap, max_gap_);
    return gap;
  }

  // It starts at Time(), and may be compared only with other readings of this clock.
  Time now() const { return now_; }

 private:
  Duration max_gap_;
  std::optional<Time> last_;
  Time now_;
};

// Tells when something has not happened for a while, by an AwakeClock. Not thread-safe.
class SilenceTimer {
 public:
  using Duration = AwakeClock::Duration;

  // One pause of the owner uses up at most a quarter of `timeout`.
  explicit SilenceTimer(std::chrono::milliseconds timeout)
      : timeout_(timeout), clock_(Duration(timeout) / 4) {}

  // How often Update is to be called.
  std::chrono::milliseconds period() const {
    return std::clamp(timeout_ / 10, std::chrono::milliseconds(1), std::chrono::milliseconds(500));
  }

  // `heard` says whether it has happened since the last call.
  void Update(AwakeClock::Time now, bool heard) {
    clock_.Advance(now);
    if (heard) last_heard_ = clock_.now();
  }

  Duration silence() const { return clock_.now() - last_heard_; }
  bool expired() const { return silence() >= timeout_; }

 private:
  std::chrono::milliseconds timeout_;
  AwakeClock clock_;
  AwakeClock::Time last_heard_;
};

}  // namespace tandem
