// Decides whether a router's refusal ends a worker. One router with another model or token must not
// take down the workers that serve the other routers.
#pragma once

#include <chrono>
#include <optional>

namespace tandem::worker {

// Not thread-safe.
class RefusalPolicy {
 public:
  using Time = std::chrono::steady_clock::time_point;

  void SetAddresses(int count) { addresses_ = count; }
  void OnJoined() {
    ++streams_;
    // A router that has once admitted the worker is worth waiting for while it restarts.
    grace_ = std::chrono::seconds(20);
    refused_since_.reset();
  }
  void OnLeft() { --streams_; }

  // Returns true if no other router holds the worker, and the others have had time to admit it.
  bool IsFatal(Time now) {
    if (streams_ > 0) return false;
    refused_since_ = refused_since_.value_or(now);
    return addresses_ == 1 || now - *refused_since_ >= grace_;
  }

 private:
  int addresses_ = 0;
  int streams_ = 0;
  std::chrono::seconds grace_{2};
  // The first refusal since the last stream ended.
  std::optional<Time> refused_since_;
};

}  // namespace tandem::worker
