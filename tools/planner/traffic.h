// Models the time that a rank spends on its links.
#pragma once

#include "tools/planner/unit.h"

namespace tandem::planner {

// The seconds in one layer for a replica's `tokens`: the all-to-all's dispatch and combine, or the
// two all-reduces of tensor parallelism. Routing is assumed to be balanced.
double LayerCommunicationSeconds(const Unit& unit, double tokens);

// The seconds to send or receive the KV of that many tokens.
double KvTransferSeconds(const Unit& unit, double tokens);

// DeepSeek's rule of thumb for the fastest decode that a link allows. In every layer, each token
// goes to each of its experts, shared ones included, and comes back, at the link's full rate. Two
// micro-batches take turns on the link.
struct AllToAll {
  // One dispatch and combine, for one micro-batch in one layer.
  double all_to_all_seconds = 0;
  double step_seconds = 0;
};

// `tokens` is the size of one micro-batch on one rank.
AllToAll AllToAllRule(const ModelShape& model, double tokens, bool fp8_dispatch, double bandwidth);

}  // namespace tandem::planner
