#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "cli/system/signals.h"
#include "cli/up/child.h"
#include "transport/socket.h"

namespace tandem::cli {

// Keeps children running, and stops them when it is destroyed. The children are killed when the
// thread that calls RunUntil ends, so only the main thread may use this class.
class Supervisor {
 public:
  explicit Supervisor(StopSignals signals) : signals_(std::move(signals)) {}
  ~Supervisor();

  // A group of children, such as the ranks of a unit, starts together. It restarts once all have
  // ended.
  struct Group {
    std::deque<Child> children;
    // Holds the port at which the ranks rendezvous.
    transport::Descriptor port;
    // Runs while some children have ended and others have not. Those normally end by themselves,
    // and are killed when it expires.
    SilenceTimer incomplete{std::chrono::seconds(3)};
  };

  // The reference stays valid as long as the supervisor lives.
  Group& AddGroup() { return groups_.emplace_back(); }

  // Supervises the children until `done` returns true. Returns Cancelled after a stop signal, or
  // the error of a child that cannot start.
  absl::Status RunUntil(const std::function<bool()>& done);

  // Sends `signal` to all children. Returns when all have ended, after `timeout`, or at a stop
  // signal.
  void StopAll(int signal, absl::Duration timeout);

  bool AllHaveBeenReady() const;
  // The last stop signal that this process received.
  std::optional<int> signal() const { return signal_; }

 private:
  bool AllChildren(bool (*holds)(const Child&)) const;

  StopSignals signals_;
  std::optional<int> signal_;
  std::deque<Group> groups_;
};

}  // namespace tandem::cli
