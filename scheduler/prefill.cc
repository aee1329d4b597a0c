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

}  // namespace tandem::scheduler
