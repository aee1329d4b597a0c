#pragma once

#include <deque>

#include "server/lifecycle/metrics.h"
#include "tandem/v1/admin.pb.h"

namespace tandem::server {

// What each pool has delivered and cost in the last minute, for the status. Not thread-safe.
class PoolReport {
 public:
  // Call this at least once a second.
  void Record(const Totals& totals, Time now);
  void Write(const Gauges& gauges, const Totals& totals, Time now,
             v1::GetStatusResponse& status) const;

 private:
  struct Sample {
    Time time;
    Totals totals;
  };

  // Oldest first.
  std::deque<Sample> samples_;
};

}  // namespace tandem::server
