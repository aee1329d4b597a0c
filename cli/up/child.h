#pragma once

#include <absl/time/clock.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/timeouts.h"
#include "cli/system/process.h"
#include "cli/system/watchdog.h"

namespace tandem::cli {

// The exponential backoff before a restart. It doubles after a short uptime, and resets after a
// long one.
absl::Duration RestartDelay(absl::Duration last_delay, absl::Duration uptime);

// A child process of `up` that is restarted when it ends, and killed when it is frozen. Its logs
// are forwarded to stderr, and its final error message is left for the parent to report. Not
// thread-safe.
class Child {
 public:
  // A new child is due to start at once. It counts as frozen when it has not run for twice the
  // heartbeat's timeout. By then its requests have gone elsewhere, and a shorter pause costs no
  // reload.
  Child(std::string name, ProcessOptions options, const Timeouts& timeouts)
      : name_(std::move(name)),
        options_(std::move(options)),
        freeze_timeout_(2 * std::max(timeouts.worker_heartbeat, timeouts.rank_heartbeat)) {}

  // True if it is time to start the process.
  bool due() const { return !process_ && !stopping_ && absl::Now() >= start_; }
  // Start and Poll fail if the child ends before it was ever ready, since a restart would fail in
  // the same way.
  absl::Status Start();
  // Collects the child's output and notices when it has ended. It does not block.
  absl::Status Poll();
  // These descriptors become readable when Poll has output to collect.
  std::vector<int> fds() const { return process_ ? process_->fds() : std::vector<int>(); }

  // The first line that it ever printed, without the newline.
  const std::optional<std::string>& ready_line() const { return ready_line_; }
  bool running() const { return process_ != nullptr; }

  // The arguments apply from the next start on.
  void AddArguments(const std::vector<std::string>& arguments);
  // Sends `signal`. From now on the child is not restarted.
  void Stop(int signal);
  // Sends SIGKILL. Unlike after Stop, the child is then restarted.
  void Kill();
  // Drops its logs from now on.
  void Mute() { muted_ = true; }

 private:
  absl::Status Launch();
  void ReadOutput();
  void KillIfFrozen();
  // `error` is the child's own message, or else a description of how it ended.
  absl::Status Ended(const std::string& error);

  std::string name_;
  ProcessOptions options_;
  Timeouts::Duration freeze_timeout_;
  std::unique_ptr<Process> process_;
  // Empty once the running process has been killed for being frozen.
  std::optional<Watchdog> watchdog_;
  std::optional<std::string> ready_line_;
  // The start time of the running process, or else the time of the next start.
  absl::Time start_ = absl::InfinitePast();
  absl::Duration delay_;
  bool stopping_ = false;
  bool muted_ = false;
};

}  // namespace tandem::cli
