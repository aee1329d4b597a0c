#include "scheduler/decode.h"

#include <algorithm>

#include "base/token.h"

namespace tandem::scheduler {
namespace {

int MissingPages(const RunningRequest& request, int length) {
  return std::max(0, PagesFor(std::min(length, request.final_length)) - request.pages);
}

}  // namespace

std::optional<int> AdmitToDecode(const WaitingRequest& waiting,
                                 std::span<const RunningRequest> running,
                                 const DecodeCapacity& capacity) {
  if (std::ssize(running) >= capacity.max_batch) return std::nullopt;
  // The pages that a preemption freed are left for the running requests to grow into.
  if (capacity.preempted && !running.empty()) return std::nullopt;

  // An answer that is long already is likely to go on, and costs the most to compute again.
  const int headroom = std::max(kPageTokens, waiting.generated);
  const int tokens = waiting.length + std::min(headroom, waiting.final_length - waiting.length);
  int needed = PagesFor(tokens) - waiting.shared_pages;
  for (const RunningRequest& request : running) {
    needed += MissingPages(request, request.next_length + kPageTokens - 1);
  }
  if (needed > capacity.free_pages) return std::nullopt;
  return tokens;
}

void NextDecodeBatch(std::span<const RunningRequest> running, int free_pages, DecodeBatch& batch) {
  batch.run.clear();
  batch.keep = static_cast<int>(running.size());
  for (int i = 0; i < batch.keep; ++i) {
    if (!running[i].runnable) continue;
    const int missing = MissingPages(running[i], running[i].next_length);
    while (missing > free_pages && batch.keep > i + 1) free_pages += running[--batch.keep].pages;
    if (missing > free_pages) continue;
    free_pages -= missing;
    batch.run.push_back(i);
  }
}

}  // namespace tandem::scheduler
