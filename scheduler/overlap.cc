#include "scheduler/overlap.h"

#include <cstdint>

namespace tandem::scheduler {
namespace {

// In DeepSeek-V3, a token's projections cost about as much as attending to this many positions.
constexpr int64_t kProjectionCost = 4096;

}  // namespace

int FirstMicroBatchTokens(std::span<const TokenRun> runs) {
  int64_t total = 0;
  for (const TokenRun& run : runs) {
    total +=
        run.tokens * (kProjectionCost + run.start) + int64_t{run.tokens} * (run.tokens - 1) / 2;
  }
  int tokens = 0;
  int64_t taken = 0;
  for (const TokenRun& run : runs) {
    for (int position = run.start; position < run.start + run.tokens; ++position, ++tokens) {
      const int64_t cost = kProjectionCost + position;
      // A token goes to the micro-batch in which the midpoint of its cost lies.
      if (2 * taken + cost > total) return tokens;
      taken += cost;
    }
  }
  return tokens;
}

}  // namespace tandem::scheduler
