// Finds a step loop that has stopped while the rest of its process lives, as behind a stuck device.
//
// A loop makes progress if it runs its inbox, or if the engine finishes a piece of a step's
// arithmetic (base/progress.h). So a step on a CPU may take any time. A rank of a unit also makes
// no progress while it waits for a slower rank, so there only the leader can judge: the unit is
// stuck if some rank has stalled and none is computing.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "base/awake_clock.h"
#include "base/timeouts.h"
#include "worker/inbox.h"

namespace tandem::worker {

struct alignas(2) Pace {
  // There has been no progress for Timeouts::step_progress.
  bool stalled = false;
  // Within that time, the engine has computed something.
  bool computing = false;
};

// The watchdog's rule, which is given its time. Not thread-safe.
class StallDetector {
 public:
  // An `asynchronous` engine shows progress only between its steps. Its limit is therefore three
  // times the longest step so far, if that is more than the timeout.
  StallDetector(Timeouts::Duration timeout, bool asynchronous)
      : asynchronous_(asynchronous), limit_(timeout), progress_(timeout), arithmetic_(timeout) {}

  // Call it once in each period, with what has happened since the last call.
  Pace Update(AwakeClock::Time now, bool ran_inbox, bool computed);
  Timeouts::Duration period() const { return progress_.period(); }

 private:
  bool asynchronous_;
  AwakeClock::Duration limit_;
  SilenceTimer progress_;
  SilenceTimer arithmetic_;
};

// Watches the loop that runs `inbox`, from a thread of its own. The inbox must not run after the
// watchdog has been destroyed.
class Watchdog {
 public:
  // `on_stall` is called on the watchdog's thread, and may be null.
  Watchdog(Inbox& inbox, StallDetector detector, std::function<void()> on_stall);

  // From any thread.
  Pace pace() const { return pace_; }
  // Call it when the loop has ended.
  void Stop() { thread_ = {}; }

 private:
  void Run(const std::stop_token& stop);

  Inbox& inbox_;
  StallDetector detector_;
  const std::function<void()> on_stall_;
  std::atomic<bool> probe_ran_ = true;
  std::atomic<Pace> pace_{Pace()};
  std::jthread thread_;
};

}  // namespace tandem::worker
