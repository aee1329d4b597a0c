// Lets a supervisor see that a process still runs, by systemd's watchdog protocol: the process
// sends the datagram "WATCHDOG=1" to the Unix socket in $NOTIFY_SOCKET, more often than
// $WATCHDOG_USEC. `up` speaks the same protocol to its children.
#pragma once

#include <chrono>
#include <string>
#include <thread>

#include "base/awake_clock.h"
#include "cli/system/process.h"
#include "transport/socket.h"

namespace tandem::cli {

// Sends heartbeats from a thread of its own until the result is destroyed, if the environment asks
// for them. That thread takes no signal.
std::jthread FeedWatchdog();

// The supervisor's end, for one run of one child. Not thread-safe.
class Watchdog {
 public:
  static absl::StatusOr<Watchdog> Open(std::chrono::milliseconds timeout);

  // Makes the child send its heartbeats here.
  void Configure(ProcessOptions& child) const;

  // Whether the child has been silent for the timeout. Call it often: the time between two calls
  // counts as at most a quarter of the timeout, since this process may have been paused itself.
  bool Expired();

 private:
  Watchdog(transport::Descriptor socket, std::string name, std::chrono::milliseconds timeout)
      : socket_(std::move(socket)), name_(std::move(name)), timeout_(timeout), silence_(timeout) {}

  transport::Descriptor socket_;
  std::string name_;
  std::chrono::milliseconds timeout_;
  SilenceTimer silence_;
};

}  // namespace tandem::cli
