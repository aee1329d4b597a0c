// Computes the statistics of a run. Tokens and latencies count only completed requests.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/common/distribution.h"
#include "tools/loadgen/run.h"

namespace tandem::loadgen {

using tools::Distribution;
using tools::Sample;

struct FailureCount {
  Failure first;
  int64_t requests = 0;
};

// Amounts are in dollars. A ratio is unset if its denominator is 0.
struct Cost {
  // The value of the tokens at the given prices. Unset if none is given.
  std::optional<double> revenue;
  // These are set only if the devices have a price.
  std::optional<double> devices;
  std::optional<double> per_million_output_tokens;
  std::optional<double> margin;
};

struct Summary {
  double PerSecond(int64_t count) const { return count / seconds; }

  double seconds = 0;
  int64_t completed = 0;
  int64_t failed = 0;
  int64_t unfinished = 0;
  // The most frequent cause comes first.
  std::vector<FailureCount> failures;
  // The mean number of open requests.
  double concurrency = 0;

  int64_t input_tokens = 0;
  int64_t output_tokens = 0;
  // Unset if the server never reported cached tokens.
  std::optional<int64_t> cached_tokens;
  std::optional<double> hit_ratio;
  // The requests that met the targets, and their fraction of all that ended. Unset without targets.
  std::optional<int64_t> good;
  std::optional<double> good_ratio;
  Cost cost;

  // Latencies in milliseconds. docs/bench.md defines them.
  Distribution ttft, tpot, itl, chunk_gap, latency, send_delay;
  // Tokens per request.
  Distribution input, output;
  // Caveats that a reader of the figures must know.
  std::vector<std::string> notes;
};

Summary Summarize(const Run& run, const Targets& targets, const Prices& prices);

// Returns false for a request that did not complete.
bool MeetsTargets(const Outcome& outcome, const Targets& targets);

}  // namespace tandem::loadgen
