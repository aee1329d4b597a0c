#include "scheduler/prefill.h"

#include <algorithm>
#include <utility>

namespace tandem::scheduler {

std::vector<int> AdmitToPrefill(std::span<const Prompt> prompts, int free_pages, int total_pages) {
  std::vector<int> admit;
  bool blocked = false;
  for (int i = 0; i < std::ssize(prompts); ++i) {
    const Prompt& prompt = prompts[i];
    if (prompt.admitted) continue;
    if (prompt.pages <= free_pages) {
      free_pages -= prompt.pages;
      admit.push_back(i);
    } else if (!std::exchange(blocked, true)) {
      // Keep this prompt's pages clear of younger ones, so it fits once the older have left.
      int spare = total_pages - prompt.pages;
      for (const Prompt& younger : prompts.subspan(i + 1)) {
        if (younger.admitted) spare -= younger.pages;
      }
      free_pages = std::min(free_pages, spare);
    }
  }
  return admit;
}

std::vector<PrefillChunk> NextPrefillChunks(std::span<const Prompt> prompts, int token_budget) {
  using Chunk = PrefillChunk;
  const auto ready = [](const Prompt& prompt) { return prompt.admitted && prompt.remaining > 0; };
  const auto oldest = std::ranges::find_if(prompts, ready);
  if (oldest == prompts.end()) return {};
  // Sharing a step among prompts of similar length would only delay each of them.
  const int short_limit = oldest->remaining / 2;

  // The candidates are the oldest prompts, as many as fill the budget, and the short ones.
  std::vector<Chunk> chunks;
  auto next = oldest;
  for (int unfilled = token_budget; unfilled > 0 && next != prompts.end(); ++next) {
    if (!ready(*next)) continue;
    chunks.push_back({static_cast<int>(next - prompts.begin()), 0});
    unfilled -= next->remaining;
  }
  const auto is_short = [&](const Prompt& each) {
    return each.remaining <= short_limit && ready(each);
  };
  for (; (next = std::find_if(next, prompts.end(), is_short)) != prompts.end(); ++next) {
    chunks.push_back({static_cast<int>(next - prompts.begin()), 0});
  }

  const auto unplanned = [&](const Chunk& chunk) {
    return prompts[chunk.prompt].remaining - chunk.tokens;
  };
  int left = token_budget;
  for (int share = token_budget / 2; share > 0;) {
    Chunk* shortest = nullptr;
    for (Chunk& chunk : chunks) {
      if (chunk.tokens > 0 || unplanned(chunk) > short_limit) continue;
      if (shortest == nullptr || unplanned(chunk) < unplanned(*shortest)) shortest = &chunk;
    }
    if (shortest == nullptr) break;
    shortest->tokens = std::min(share, unplanned(*shortest));
    share -= shortest->tokens;
    left -= shortest->tokens;
  }
  for (Chunk& chunk : chunks) {
    const int more = std::min(left, unplanned(chunk));
    chunk.tokens += more;
    left -= more;
  }
  std::erase_if(chunks, [](const Chunk& chunk) { return chunk.tokens == 0; });
  return chunks;
}

}  // namespace tandem::scheduler
