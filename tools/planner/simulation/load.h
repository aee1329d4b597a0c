// The requests that a simulation sends.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"
#include "tools/common/trace.h"
#include "tools/planner/workload.h"

namespace tandem::planner {

struct TimedRequest {
  // Seconds from the start.
  double time = 0;
  // Both are at least 1.
  int input = 0;
  int output = 0;
  // The token that fills each block of the prompt. If there are none, the prompt shares nothing.
  std::vector<Token> blocks;
  // Only requests of the same copy of a trace share prefixes.
  int copy = 0;
  // Tokens that count as cached, on whichever rank the prompt lands. It is less than `input`.
  int given_hits = 0;
};

// In order of time, and never empty.
using Load = std::vector<TimedRequest>;

// With a `hit_ratio`, each prompt hits that share of its tokens, and shares none with others.
Load TraceLoad(std::span<const tools::TraceRequest> trace, std::optional<double> hit_ratio);

// Poisson arrivals at one request per second, with log-normal lengths of at most `max_length`.
Load DrawnLoad(Lengths input, Lengths output, double hit_ratio, int max_length, int count);

// Requests per second. Returns nothing if all come at once.
std::optional<double> RateOf(const Load& load);

// Multiplies the times by `factor`.
Load Stretched(Load load, double factor);

// Returns `count` requests: those of `load`, followed by as many copies as that takes.
Load Repeated(const Load& load, size_t count);

// The load's means, with the hits of a cache that never evicts. The rate is left unset.
Workload WorkloadOf(const Load& load);

// The largest input plus output.
int LongestRequest(const Load& load);

}  // namespace tandem::planner
