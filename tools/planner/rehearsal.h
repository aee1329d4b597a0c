// A rehearsal: a trace, run through a given deployment on simulated time. docs/rehearsal.md defines
// each figure.
#pragma once

#include <optional>
#include <vector>

#include "tools/planner/options.h"
#include "tools/planner/simulation/cluster.h"

namespace tandem::planner {

// The prompts of the experiment with long prompts. A short one has at most that many tokens.
inline constexpr int kLongPromptTokens = 131072;
inline constexpr int kShortPromptTokens = 2048;

// What happened when long prompts were added to the trace. Times are to the first token.
struct LongPromptTrial {
  int tokens = 0;
  double seconds_alone = 0;
  // One for each long prompt.
  std::vector<double> seconds;
  // One for each short prompt that came to a long one's unit while that waited: its time, and its
  // time in the run without the long prompts.
  std::vector<double> beside;
  std::vector<double> usual;
};

struct Rehearsal {
  Deployment deployment;
  // The longest request that is served, and the number of the trace's requests that are longer.
  int context = 0;
  int dropped = 0;
  // As it was sent, and the factor by which that is faster than the trace.
  Load load;
  double speed_up = 1;
  // Requests per second. Decode's is unset if no request has a second token.
  double prefill_saturation = 0;
  std::optional<double> decode_saturation;
  ClusterRun run;
  // Unset with --long-tokens 0.
  std::optional<LongPromptTrial> trial;
};

// An error says what does not fit, and which flag would help. `setup` must outlive the result.
absl::StatusOr<Rehearsal> Rehearse(const Setup& setup, const Load& trace, const Options& options);

}  // namespace tandem::planner
