// The prefill scheduler: admission and chunked prefill.
#pragma once

#include <span>
#include <vector>

namespace tandem::scheduler {

struct Prompt {
  // Tokens that are still to be computed. 0 while its KV is only being loaded or sent.
  int remaining = 0;
  // The pages that the whole prompt needs. This is at most the pool's size.
  int pages = 0;
  // Whether it holds those pages.
  bool admitted = false;
};

struct PrefillChunk {
  int prompt;
  int tokens;
};

// In both functions, `prompts` are all prompts that the worker holds, oldest first. The results
// refer to them by index, in ascending order.

// Returns the prompts that may take their pages now. A prompt takes all of its pages at once, so
// one that has begun can always finish. It may pass an older one that does not fit yet, but only
// into pages that the older one will not need.
std::vector<int> AdmitToPrefill(std::span<const Prompt> prompts, int free_pages, int total_pages);

// Returns the chunks of the next step. Half of `token_budget` goes to the oldest admitted prompt.
// The other half goes to prompts with at most half as many tokens left, shortest first. Tokens that
// remain after that are given out in order of arrival.
std::vector<PrefillChunk> NextPrefillChunks(std::span<const Prompt> prompts, int token_budget);

}  // namespace tandem::scheduler
