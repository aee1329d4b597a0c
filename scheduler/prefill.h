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
  // Whether all of its tokens have been computed.
  bool finished = false;
  // Whether its KV goes to a decode rank that has not reserved pages for it yet.
  bool lacks_target = false;
  // Whether an earlier attempt began its answer.
  bool resumed = false;
};

// `prompts` are all prompts that the rank holds, oldest first. Returns the indexes of those that
// may take their pages now, in ascending order.
//
// - A prompt takes all of its pages at once, so one that has begun can always finish.
// - It may pass an older one that does not fit yet, but only into pages that the older one will not
//   need.
// - While an older prompt has tokens left, it must leave half as many pages free as it takes. So a
//   queue of long prompts leaves room for one that is a third as long.
// - While finished prompts that wait for decode hold a quarter of the pages, the other pages
//   stay with the prefix cache. A new prompt that will need decode then gets in only if it is at
//   most half as long as each of those, since decode may still have room for it.
std::vector<int> AdmitToPrefill(std::span<const Prompt> prompts, int free_pages, int total_pages);

}  // namespace tandem::scheduler
