#pragma once

#include <absl/time/time.h>

#include <optional>
#include <utility>

#include "base/status.h"
#include "transport/socket.h"

namespace tandem::cli {

// Turns SIGINT and SIGTERM into events that a loop can wait for.
class StopSignals {
 public:
  // After this call, SIGINT, SIGTERM and SIGPIPE no longer end the process. Call it before any
  // other thread starts, because threads inherit the signal mask.
  static absl::StatusOr<StopSignals> Catch();

  // Returns the next signal, or nothing if `timeout` passes first.
  std::optional<int> Wait(absl::Duration timeout);

  // The descriptor is readable while a signal is pending.
  int fd() const { return fd_.get(); }

 private:
  explicit StopSignals(transport::Descriptor fd) : fd_(std::move(fd)) {}

  transport::Descriptor fd_;
};

}  // namespace tandem::cli
