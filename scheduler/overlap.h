// Two-batch overlap: decides whether a step is split into two micro-batches, and where.
#pragma once

#include <span>

namespace tandem::scheduler {

// The rule for steps with prompts, whose times differ too much from each other to be compared.
// OverlapPolicy decides for decode steps. Each micro-batch reads the weights again, so in a small
// step that costs more than the overlap hides. SGLang measured a loss at 32 tokens per rank and a
// gain at 256. `unit_tokens` counts the tokens of all ranks.
constexpr bool ShouldOverlap(int unit_tokens, int ranks) {
  return ranks > 1 && unit_tokens >= 128 * ranks;
}

// One sequence's tokens in a step. There are `tokens` of them, at the positions from `start` on.
struct TokenRun {
  int start = 0;
  int tokens = 0;
};

// Returns how many of the step's tokens go into the first micro-batch, so that attention takes
// equally long in both. The split may fall within a sequence.
int FirstMicroBatchTokens(std::span<const TokenRun> runs);

}  // namespace tandem::scheduler
