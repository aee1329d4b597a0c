// How often each token has occurred in a sequence, kept on the device for its penalties.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "kernels/sampling.h"

namespace tandem::engine {

// With these, a step uploads and counts only the sequence's new tokens, and not its whole history.
// They take 4 bytes for each token of the vocabulary, however long the sequence is.
//
// The sequence's owner keeps the object, and the engine fills it in the steps that sample with
// penalties. Destroying it frees the memory for another sequence, even while a step is in flight.
class TokenCounts {
 public:
  TokenCounts() = default;
  TokenCounts(TokenCounts&&) = default;
  TokenCounts& operator=(TokenCounts&&) = default;

  // Replaces the start of the request's history by the counts. The history must begin with the
  // tokens that have been counted.
  void Shorten(kernels::SampleRequest& request) const {
    if (memory_ == nullptr) return;
    request.counts = *memory_;
    request.history = request.history.subspan(counted_);
    request.prompt_length = std::max(request.prompt_length - counted_, 0);
  }

 private:
  friend class Penalties;

  // Null until the engine begins to count.
  std::shared_ptr<int32_t*> memory_;
  // How many of the sequence's first tokens have been counted.
  int counted_ = 0;
};

}  // namespace tandem::engine
