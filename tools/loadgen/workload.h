// Decides which requests to send and when. The result depends only on the options and the seed.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tools/common/trace.h"
#include "tools/loadgen/options.h"

namespace tandem::loadgen {

// How hard one run drives the server: one value from each list in LoadOptions.
struct LoadLevel {
  std::optional<double> rate;
  std::optional<int> concurrency;
  // This is set only for a trace.
  std::optional<double> time_scale;

  // In an open loop, each request has its own send time. In a closed loop, a request is sent when
  // another has ended.
  bool open_loop() const { return rate || time_scale.value_or(0) > 0; }
  std::string ToString() const;
};

// Returns one level for each run.
std::vector<LoadLevel> LoadLevels(const LoadOptions& load);

// A part of a prompt. Segments with the same seed have the same text.
struct PromptSegment {
  uint64_t seed = 0;
  // The end, in tokens from the start of the prompt's text. It may lie past the end of the prompt.
  int end = 0;
};

struct PlannedRequest {
  // The send time, in seconds after the first request.
  double time = 0;
  int input_tokens = 0;
  int output_tokens = 0;
  // The segments cover at least `input_tokens` tokens.
  std::vector<PromptSegment> segments;
};

// Each call returns the next request, in order of time. Only a trace ever runs out.
using RequestSource = std::function<std::optional<PlannedRequest>()>;

// `trace` is empty for a synthetic load, and must outlive the source. Sources that differ only in
// `run` give the same lengths but different text, so no run finds another's prompts in a cache.
RequestSource MakeRequestSource(const LoadOptions& load, std::span<const tools::TraceRequest> trace,
                                const LoadLevel& level, uint64_t seed, int run);

}  // namespace tandem::loadgen
