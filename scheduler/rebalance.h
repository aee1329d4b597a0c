// Plans a round of rebalancing: the few changes to a running unit's placements that help most.
#pragma once

#include <span>
#include <vector>

#include "scheduler/placement.h"

namespace tandem::scheduler {

// The most slots that get another expert in one round: a tenth of all layers' slots. A model with
// fewer than 20 slots in all may still swap two.
int MaxMovedSlots(const ExpertLayout& layout, int layers);

// The most experts of one layer that a rank takes in during a round. It needs spare memory for that
// many. That is all of its slots only if expert groups can change nodes, which they do at once.
int SpareSlots(const ExpertLayout& layout);

// Returns each layer's next placement. It lowers the sum of the layers' busiest ranks' loads, and
// spends MaxMovedSlots where a slot gains most. No layer gets worse, and one that is within 2% of
// its BalancedPlacement stays as it is. An expert that stays on a rank keeps its slot, and a
// hierarchical placement stays hierarchical. Equal arguments give equal results on all ranks.
//   placements: [layers][slots]
//   loads:      [layers][experts]
std::vector<Placement> Rebalance(const ExpertLayout& layout, std::span<const Placement> placements,
                                 std::span<const std::vector<double>> loads);

// Returns the number of slots whose experts differ.
int MovedSlots(const Placement& before, const Placement& after);

}  // namespace tandem::scheduler
