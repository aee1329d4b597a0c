// Balanced packing: distributes weighted items over bins that each hold the same number of items,
// so that the bins' total weights are as even as possible.
#pragma once

#include <span>
#include <vector>

namespace tandem::scheduler {

// The items' indices, listed bin by bin. The number of bins must divide the number of items.
using Packing = std::vector<int>;

// Takes the items from heaviest to lightest, and puts each into the lightest bin that has room.
Packing PackGreedily(std::span<const double> weights, int bins);

// Swaps items between the heaviest bin and another one for as long as that lowers the maximum.
void ImproveBySwapping(std::span<const double> weights, int bins, Packing& packing);

}  // namespace tandem::scheduler
