// Refuses a step or a proposal that would read or write outside the engine's memory.
#pragma once

#include "engine/drafter.h"

namespace tandem::engine {

struct StepLimits {
  int vocab_size = 0;
  int tokens = 0;
  int pages = 0;
};

// A sequence of the last step: its tokens' indices in the step, and the position of the first.
struct SteppedSequence {
  int first_token = 0;
  int tokens = 0;
  int start = 0;
  int state_slot = 0;
  // As in SequenceInput, and whether it is a chunk of another rank's prompt.
  int first_page = 0;
  bool guest = false;
};

// `previous_samples` is the number of tokens that the step before has sampled.
absl::Status CheckStep(std::span<const SequenceInput> sequences, int previous_samples,
                       const StepLimits& limits);

absl::Status CheckDrafts(const Drafter& drafter, std::span<const DraftRequest> requests,
                         std::span<const SteppedSequence> stepped, int max_drafts,
                         const StepLimits& limits);

}  // namespace tandem::engine
