// How a unit's options and size lay a model out over its ranks. The engine allocates by these
// functions, and the memory plan counts by them.
#pragma once

#include "engine/unit/options.h"
#include "kernels/routing.h"
#include "scheduler/placement.h"
#include "transport/ep/exchange_layout.h"

namespace tandem::engine {

inline int RanksOf(const UnitOptions& options) {
  return options.group != nullptr ? options.group->size() : 1;
}

// Whether a model with experts needs the all-to-all dispatcher. Otherwise the local one is enough.
bool NeedsAllToAll(const UnitOptions& options, int ranks);
// The micro-batches that a model with experts has buffers for.
int MaxMicroBatches(const UnitOptions& options, int ranks);

scheduler::ExpertLayout ExpertLayoutOf(const UnitOptions& options, int ranks,
                                       const kernels::RoutingConfig& routing);

// The model's part in the sizes of the exchange.
struct ExchangedModel {
  kernels::RoutingConfig routing;
  int hidden_size = 0;
  int moe_layers = 0;
};
ep::AllToAllOptions ExchangeOptionsOf(const UnitOptions& options, int ranks,
                                      const ExchangedModel& model, int max_step_tokens,
                                      bool on_gpu);

// The expert groups that a token has with even routing: its best groups, or the different groups
// among top_k random choices.
double GroupsPerToken(const kernels::RoutingConfig& routing);

}  // namespace tandem::engine
