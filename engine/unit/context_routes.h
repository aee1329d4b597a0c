// Decides which KV pages travel between the ranks in one layer of a step with context parallelism.
//
// A page is held by the rank that has just computed it, or else by its prompt's owner. It is needed
// by each rank with a later chunk of that prompt, and by the owner. It goes in two hops, through
// rank (page number mod ranks). So its holder sends it once however many ranks need it, and all
// ranks share the sending of a long context evenly.
#pragma once

#include <vector>

#include "engine/step.h"

namespace tandem::engine {

// One rank's part. Pages travel as the records of an all-to-all.
struct ContextRoutes {
  // A record of the buffer for, or from, that rank.
  struct Slot {
    int peer;
    int index;
  };
  template <typename From, typename To>
  struct Move {
    From from;
    To to;
  };

  // Before the first hop, between the two, and after the second. An int is a page of the rank's
  // copy of the context.
  std::vector<Move<PageId, Slot>> send;
  std::vector<Move<Slot, Slot>> relay;
  std::vector<Move<Slot, PageId>> receive_own;
  std::vector<Move<Slot, int>> receive_context;
  // The rank's own chunks of other ranks' prompts are part of their context too.
  std::vector<Move<PageId, int>> keep;

  // [ranks]: the records that it sends to each rank, in each hop.
  std::vector<int> first_hop;
  std::vector<int> second_hop;
  // [prompts]: where the prompt's pages begin in the copy of the context.
  std::vector<int> context_start;
  // Whether any rank has a page to send. It is the same on all ranks.
  bool any = false;
};

enum class PagesWanted {
  // As described above.
  kForAttention,
  // Only the owners get pages. The drafter's KV at a position does not depend on earlier ones.
  kForOwners,
};

// `input.spread` must be set. All ranks get routes that fit together.
ContextRoutes RouteContext(const StepInput& input, int micro_batch, PagesWanted wanted, int rank,
                           int ranks);

}  // namespace tandem::engine
