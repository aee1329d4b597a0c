#pragma once

#include <map>
#include <mutex>

#include "worker/outbox.h"

namespace tandem::worker {

// Splits this process's uptime evenly among its routers, so that the costs that they report add up
// to the true cost. Time without a router is given to the next router that joins. Thread-safe.
class TimeShares {
 public:
  // Sets the heartbeat's `uptime_seconds` and `share_seconds`. The first call adds the router.
  void Report(const Outbox& router, cluster::Heartbeat& heartbeat);
  // The time that has not yet been reported to this router goes to the others.
  void Leave(const Outbox& router);

 private:
  std::mutex mutex_;
  double shared_until_ = 0;
  std::map<const Outbox*, double> owed_;
};

}  // namespace tandem::worker
