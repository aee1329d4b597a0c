// Plans one prefill step for all ranks of a unit: which tokens of which prompts each rank computes.
// Every rank runs it on the same input, and gets the same plan.
//
// A step is budgeted in time. A rank may take as long as it would for the first `chunk_tokens`
// tokens of a prompt, so it gets fewer tokens where their context is long. A prompt that is more
// than its owner's share of the step is spread over other ranks (context parallelism).
#pragma once

#include <span>
#include <vector>

#include "scheduler/prefill_costs.h"

namespace tandem::scheduler {

// An admitted prompt with tokens that can be computed now.
struct ReadyPrompt {
  // The rank that holds its pages.
  int owner = 0;
  // The position of the next token, and how many there are from it on. That is at least 1.
  int start = 0;
  int tokens = 0;
  // Other ranks may compute the whole pages before this position, and only the owner the rest.
  int spread_end = 0;
};

enum class Overlap { kOff, kAuto, kOn };

struct PrefillUnit {
  // [ranks]: the pages that each rank has free for chunks of other ranks' prompts.
  std::span<const int> free_pages;
  // The most tokens that a rank computes in a step.
  int chunk_tokens = 0;
  // The most pages of spread prompts that a rank can send or receive for one micro-batch. Each
  // prompt counts with the pages up to the end of the chunk, rounded up to a multiple of the ranks.
  // With 0, no prompt is spread.
  int exchange_pages = 0;
  Overlap overlap = Overlap::kOff;
  PrefillCosts costs;
};

struct PrefillChunk {
  int prompt = 0;
  int rank = 0;
  int micro_batch = 0;
  int start = 0;
  int tokens = 0;

  int end() const { return start + tokens; }
  bool operator==(const PrefillChunk&) const = default;
};

struct PrefillStep {
  // Sorted by micro-batch, prompt and start. A prompt's chunks follow each other without a gap, and
  // a chunk on another rank than its owner is whole pages.
  std::vector<PrefillChunk> chunks;
  // 1 or 2 if a prompt is spread. Otherwise 0: all chunks are in micro-batch 0, and each rank may
  // still split its own step.
  int micro_batches = 0;
};

// `prompts` are oldest first. If they all fit the budget, the step is as short as it can be made,
// with the ranks equally loaded. Otherwise short prompts get up to half of the time, shortest
// first, and the rest is given out in order of arrival. The oldest prompt always advances.
//
// A prompt is short if it has at most half as much work left as one before it. In a step that
// spreads, it must also take at most half of one rank's budget, or else have 1 / (2 × ranks) of
// that other prompt's work.
//
// The budget grows while the oldest prompts have a long context, since each chunk reads that again.
// Whether the step spreads, and in how many micro-batches, follows from the estimated throughput
// and from the speed of the oldest prompt that its owner cannot finish.
PrefillStep PlanPrefillStep(std::span<const ReadyPrompt> prompts, const PrefillUnit& unit);

}  // namespace tandem::scheduler
