// Models the time that a rank spends on its links.
#pragma once

#include "tools/planner/unit.h"

namespace tandem::planner {

// The bytes that one rank sends for one token in one layer, within its node and to other nodes.
struct LinkBytes {
  double in_node = 0;
  double across = 0;
};

// For the dispatch and the combine together. The unit must be expert-parallel.
LinkBytes AllToAllBytes(const Unit& unit);

// The seconds in one layer for a replica's `tokens`: the all-to-all's dispatch and combine, or the
// two all-reduces of tensor parallelism. Routing is assumed to be balanced.
double LayerCommunicationSeconds(const Unit& unit, double tokens);

// The seconds to send or receive the KV of that many tokens.
double KvTransferSeconds(const Unit& unit, double tokens);

// The seconds to move the KV of that many tokens to or from the other ranks of a unit, in equal
// parts. Context parallelism does this twice: to the relay ranks, and on from them.
double ContextExchangeSeconds(const Unit& unit, double tokens);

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
