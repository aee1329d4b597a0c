// Decides which KV pages travel between the ranks in one layer of a step with context parallelism.
//
// A page is held by the rank that has just computed it, or else by its prompt's owner. It is needed
// by each rank with a later chunk of that prompt, and by the owner. It goes in two hops, through
// rank (page number mod ranks). So its holder sends it once however many ranks need it, and all
// ranks share the sending of a long context evenly. A hop from a rank to itself is left out.
#pragma once

#include <array>
#include <vector>

#include "engine/step.h"

namespace tandem::engine {

// One rank's part. Pages travel as the records of an all-to-all.
struct ContextRoutes {
  // The rank's KV cache, its copy of the context, the send buffers, and each hop's receive buffers.
  enum Area { kCache, kContext, kSend, kFirstHop, kSecondHop };
  // A page of the first two areas, or a record for or from the rank `peer` in the others.
  struct Place {
    Area area;
    int index;
    int peer = 0;
  };
  struct Move {
    Place from;
    Place to;
  };

  // The copies before the first hop, between the two, and after the second.
  std::array<std::vector<Move>, 3> moves;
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
