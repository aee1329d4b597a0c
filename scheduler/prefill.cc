#include "scheduler/prefill.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace tandem::scheduler {

namespace {

// The most pages that a new prompt may have if it will need decode.
int BackpressureLimit(std::span<const Prompt> prompts, int total_pages) {
  int64_t held = 0;
  int shortest = total_pages;
  for (const Prompt& prompt : prompts) {
    if (!prompt.finished || !prompt.lacks_target) continue;
    held += prompt.pages;
    shortest = std::min(shortest, prompt.pages);
  }
  return 4 * held >= total_pages ? shortest / 2 : total_pages;
}

}  // namespace

std::vector<int> AdmitToPrefill(std::span<const Prompt> prompts, int free_pages, int total_pages) {
  const int limit = BackpressureLimit(prompts, total_pages);
  std::vector<int> admit;
  bool blocked = false;
  bool older_has_work = false;
  for (int i = 0; i < std::ssize(prompts); ++i) {
    const Prompt& prompt = prompts[i];
    if (prompt.admitted) {
      older_has_work |= !prompt.finished;
      continue;
    }
    if (prompt.pages > limit && prompt.lacks_target && !prompt.resumed) continue;
    if (prompt.pages + (older_has_work ? prompt.pages / 2 : 0) <= free_pages) {
      free_pages -= prompt.pages;
      admit.push_back(i);
      older_has_work = true;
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

}  // namespace tandem::scheduler
