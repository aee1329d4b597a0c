// Admission to a prefill rank: which prompts take their pages. prefill_step.h plans their steps.
#pragma once

#include <span>
#include <vector>

namespace tandem::scheduler {

struct Prompt {
  // The pages that the whole prompt needs. This is at most the pool's size.
  int pages = 0;
  // Whether it holds those pages.
  bool admitted = false;
};

// `prompts` are all prompts that the rank holds, oldest first. Returns the indexes of those that
// may take their pages now, in ascending order. A prompt takes all of its pages at once, so one
// that has begun can always finish. It may pass an older one that does not fit yet, but only into
// pages that the older one will not need.
std::vector<int> AdmitToPrefill(std::span<const Prompt> prompts, int free_pages, int total_pages);

}  // namespace tandem::scheduler
