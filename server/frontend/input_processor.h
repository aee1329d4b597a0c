// Turns a typed request into what the life cycle runs, and what reads the results.
#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "server/api/request.h"
#include "server/frontend/output_processor.h"
#include "server/frontend/served_model.h"
#include "server/lifecycle/generation.h"

namespace tandem::server {

struct PreparedRequest {
  // One for each choice: all choices of the first prompt, then those of the next.
  std::vector<Generation> generations;
  // For OutputProcessor::Start, in the same order.
  std::vector<OutputProcessor::Prompt> prompts;
};

// Renders, tokenizes and compiles the grammar of a validated request. `id` is the response's, and
// is unique among all routers. Each generation fits in `context` tokens. It has no side effects,
// and returns Cancelled soon after `stop` is requested.
absl::StatusOr<PreparedRequest> PrepareRequest(GenerateRequest request, const ServedModel& model,
                                               int context, const std::string& id,
                                               const std::stop_token& stop = {});

}  // namespace tandem::server
