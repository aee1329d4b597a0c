// Sends the requests of one run at their planned times.
#pragma once

#include <deque>
#include <optional>
#include <string>

#include "tools/loadgen/client.h"
#include "tools/loadgen/workload.h"

namespace tandem::loadgen {

struct Run {
  double seconds() const { return end - start; }

  LoadLevel level;
  // A run lasts from its first request's planned time until its last request ends or it is
  // interrupted.
  double start = 0;
  double end = 0;
  bool interrupted = false;
  // The outcomes are in the order of sending.
  std::deque<Outcome> outcomes;
};

struct Schedule {
  // The name is shown in the progress line.
  std::string name;
  LoadLevel level;
  // Sending stops when the source runs out or one of these limits is reached.
  std::optional<int> requests;
  std::optional<double> seconds;
};

using BodyBuilder = std::function<std::string(const PlannedRequest&)>;

// Returns when every request that it sent has ended. An interruption cancels the open ones. It
// takes at most `schedule.requests` from the source, so that another run can continue from there.
Run SendLoad(Client& client, const RequestSource& source, const BodyBuilder& build,
             const Schedule& schedule);

}  // namespace tandem::loadgen
