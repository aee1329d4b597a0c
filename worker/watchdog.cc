#include "worker/watchdog.h"

#include <algorithm>
#include <utility>

#include "base/pause.h"
#include "base/progress.h"

namespace tandem::worker {

Pace StallDetector::Update(AwakeClock::Time now, bool ran_inbox, bool computed) {
  constexpr int kLongestStepFactor = 3;
  if (asynchronous_ && computed) {
    limit_ = std::max(limit_, kLongestStepFactor * progress_.silence());
  }
  progress_.Update(now, ran_inbox || computed);
  arithmetic_.Update(now, computed);
  return {.stalled = progress_.silence() >= limit_, .computing = arithmetic_.silence() < limit_};
}

Watchdog::Watchdog(Inbox& inbox, StallDetector detector, std::function<void()> on_stall)
    : inbox_(inbox),
      detector_(detector),
      on_stall_(std::move(on_stall)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void Watchdog::Run(const std::stop_token& stop) {
  do {
    // An idle loop sleeps, so it is given a task to show that it still can wake.
    const bool ran_inbox = probe_ran_.exchange(false);
    if (ran_inbox) inbox_.Post([this] { probe_ran_ = true; });
    pace_ = detector_.Update(std::chrono::steady_clock::now(), ran_inbox, TakeProgress());
    if (pace().stalled && on_stall_) return on_stall_();
  } while (Pause(detector_.period(), stop));
}

}  // namespace tandem::worker
