#include "scheduler/packing.h"

#include <algorithm>
#include <numeric>
#include <queue>

namespace tandem::scheduler {

Packing PackGreedily(std::span<const double> weights, int bins) {
  const int capacity = static_cast<int>(weights.size()) / bins;
  std::vector<int> order(weights.size());
  std::iota(order.begin(), order.end(), 0);
  if (capacity == 1) return order;
  std::ranges::stable_sort(order, [&](int a, int b) { return weights[a] > weights[b]; });

  using Bin = std::pair<double, int>;
  std::priority_queue<Bin, std::vector<Bin>, std::greater<>> open;
  for (int bin = 0; bin < bins; ++bin) open.emplace(0, bin);
  std::vector<int> filled(bins);
  Packing packing(weights.size());
  for (const int item : order) {
    const auto [sum, bin] = open.top();
    open.pop();
    packing[bin * capacity + filled[bin]++] = item;
    if (filled[bin] < capacity) open.emplace(sum + weights[item], bin);
  }
  return packing;
}

void ImproveBySwapping(std::span<const double> weights, int bins, Packing& packing) {
  // A smaller relative gain is within the noise of the loads, and would take many more rounds.
  constexpr double kMinGain = 2e-4;
  const int count = static_cast<int>(packing.size());
  const int capacity = count / bins;
  std::vector<double> sums(bins);
  for (int at = 0; at < count; ++at) sums[at / capacity] += weights[packing[at]];
  while (true) {
    const auto top = static_cast<int>(std::ranges::max_element(sums) - sums.begin());
    double best_gain = kMinGain * sums[top];
    int from = -1;
    int to = -1;
    for (int bin = 0; bin < bins; ++bin) {
      const double gap = sums[top] - sums[bin];
      for (int b = bin * capacity; b < (bin + 1) * capacity && gap > 2 * best_gain; ++b) {
        for (int a = top * capacity; a < (top + 1) * capacity; ++a) {
          const double moved = weights[packing[a]] - weights[packing[b]];
          const double gain = std::min(moved, gap - moved);
          if (gain <= best_gain) continue;
          best_gain = gain;
          from = a;
          to = b;
        }
      }
    }
    if (from < 0) return;
    const double moved = weights[packing[from]] - weights[packing[to]];
    sums[top] -= moved;
    sums[to / capacity] += moved;
    std::swap(packing[from], packing[to]);
  }
}

}  // namespace tandem::scheduler
