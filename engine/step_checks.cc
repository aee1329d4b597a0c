#include "engine/step_checks.h"

#include <algorithm>

namespace tandem::engine {
namespace {

absl::Status CheckTokens(std::span<const Token> tokens, const StepLimits& limits) {
  for (const Token token : tokens) {
    if (token < 0 || token >= limits.vocab_size) {
      return InvalidArgument("token {} is outside the vocabulary of {}", token, limits.vocab_size);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckPages(std::span<const PageId> pages, int64_t tokens, const StepLimits& limits) {
  if (tokens > std::ssize(pages) * kPageTokens) {
    return InvalidArgument("{} pages are too few for {} tokens", pages.size(), tokens);
  }
  for (const PageId page : pages) {
    if (const auto id = static_cast<int>(page); id < 0 || id >= limits.pages) {
      return InvalidArgument("page {} is not one of the {} pages", id, limits.pages);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSampling(const SampleRequest& request, const StepLimits& limits) {
  for (const TokenBias& bias : request.bias) RETURN_IF_ERROR(CheckTokens({&bias.token, 1}, limits));
  return request.forced < 0 ? absl::OkStatus() : CheckTokens({&request.forced, 1}, limits);
}

}  // namespace

absl::Status CheckStep(std::span<const SequenceInput> sequences, int previous_samples,
                       const StepLimits& limits) {
  size_t total = 0;
  for (const SequenceInput& sequence : sequences) {
    if (sequence.tokens.empty()) return InvalidArgument("a sequence of the step has no tokens");
    if (sequence.start < 0) return InvalidArgument("a sequence starts at {}", sequence.start);
    if (sequence.previous_sample >= previous_samples) {
      return InvalidArgument("the last step had no sample {}", sequence.previous_sample);
    }
    total += sequence.tokens.size();
    const int64_t end = sequence.start + std::ssize(sequence.tokens);
    RETURN_IF_ERROR(
        CheckTokens(sequence.tokens.subspan(sequence.previous_sample >= 0 ? 1 : 0), limits));
    RETURN_IF_ERROR(
        CheckPages(sequence.block_table, end - int64_t{sequence.first_page} * kPageTokens, limits));
    int min_position = sequence.start + 1;
    for (const SampleRequest& request : sequence.samples) {
      if (request.position < min_position || request.position > end) {
        return InvalidArgument("the sample's position {} is not between {} and {}",
                               request.position, min_position, end);
      }
      min_position = request.position;
      RETURN_IF_ERROR(CheckSampling(request, limits));
    }
  }
  if (total <= static_cast<size_t>(limits.tokens)) return absl::OkStatus();
  return InvalidArgument("{} tokens are too many for one step, which takes {}", total,
                         limits.tokens);
}

absl::Status CheckDrafts(const Drafter& drafter, std::span<const DraftRequest> requests,
                         std::span<const SteppedSequence> stepped, int max_drafts,
                         const StepLimits& limits) {
  int min_sequence = 0;
  for (const DraftRequest& request : requests) {
    if (request.sequence < min_sequence || request.sequence >= std::ssize(stepped)) {
      return InvalidArgument("sequence {} is out of order, or was not in the last step",
                             request.sequence);
    }
    min_sequence = request.sequence + 1;
    const SteppedSequence& step = stepped[request.sequence];
    const int64_t kept = std::ssize(request.tokens) - 1 - step.start;
    if (kept < 1 || kept > step.tokens) {
      return InvalidArgument("cannot keep {} of a step's {} tokens", kept, step.tokens);
    }
    if (request.drafts < 0 || request.drafts > max_drafts) {
      return InvalidArgument("cannot draft {} tokens after a step that allowed {}", request.drafts,
                             max_drafts);
    }
    RETURN_IF_ERROR(CheckTokens(request.tokens.last(kept), limits));
    const int64_t end = step.start + kept + drafter.ExtraPositions(request.drafts);
    RETURN_IF_ERROR(
        CheckPages(request.block_table, end - int64_t{step.first_page} * kPageTokens, limits));
    RETURN_IF_ERROR(CheckSampling(request.sampling, limits));
  }
  return absl::OkStatus();
}

}  // namespace tandem::engine
