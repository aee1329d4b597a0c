#pragma once

#include <absl/time/time.h>

#include <csignal>
#include <optional>
#include <utility>

#include "base/status.h"
#include "transport/socket.h"

namespace tandem::cli {

// Asks a child to drain. A supervisor forwards this in place of SIGTERM, since the child may get a
// SIGTERM of its own too, as at a shutdown, and must not take either for a second one.
inline constexpr int kDrainSignal = SIGUSR1;

// Turns the stop signals into events that a loop can wait for.
class StopSignals {
 public:
  // After this call, SIGINT, SIGTERM, kDrainSignal and SIGPIPE no longer end the process. Call it
  // before any other thread starts, because threads inherit the signal mask.
  static absl::StatusOr<StopSignals> Catch();

  // Returns SIGTERM for the first request to drain, and SIGINT for a request to stop at once, which
  // a second SIGTERM is too. Returns nothing if `timeout` passes, or a drain is asked for again.
  std::optional<int> Wait(absl::Duration timeout);

  // The descriptor is readable while a signal is pending.
  int fd() const { return fd_.get(); }

 private:
  explicit StopSignals(transport::Descriptor fd) : fd_(std::move(fd)) {}

  transport::Descriptor fd_;
  int sigterms_ = 0;
  bool draining_ = false;
};

}  // namespace tandem::cli
