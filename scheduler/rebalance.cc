#include "scheduler/rebalance.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "scheduler/placement_search.h"

namespace tandem::scheduler {
namespace {

// These two are ratios to the busiest rank's load in a fresh plan. A layer is changed only above
// the first, and then down to the second, so that noise in the loads moves nothing.
constexpr double kWorthChanging = 1.02;
constexpr double kCloseEnough = 1.003;
// Moving a share of a layer's slots must take at least this times that share off its busiest rank.
constexpr double kMinGainPerShareMoved = 0.05;

// A placement that a layer could have next.
struct LayerPlan {
  Placement placement;
  int moved = 0;
  double busiest = 0;
};

// Adds each placement on the search's way that is better than all before it.
void AddPlans(PlacementSearch search, double goal, int max_moved, std::vector<LayerPlan>& plans) {
  double best = plans.front().busiest;
  do {
    if (search.busiest() >= best || search.moved() > max_moved) continue;
    best = search.busiest();
    plans.push_back({search.placement(), search.moved(), best});
  } while (best > goal && search.moved() <= max_moved && search.Improve());
}

// The first plan is the present placement.
std::vector<LayerPlan> PlansFor(const ExpertLayout& layout, const Placement& placement,
                                std::span<const double> loads, int max_moved) {
  std::vector<LayerPlan> plans{{placement, 0, BusiestRank(layout, placement, loads)}};
  const double fresh = BusiestRank(layout, BalancedPlacement(layout, loads), loads);
  if (plans.front().busiest <= kWorthChanging * fresh) return plans;
  const double goal = kCloseEnough * fresh;
  PlacementSearch search(layout, placement, loads, fresh, SpareSlots(layout));
  do {
    AddPlans(search, goal, max_moved, plans);
  } while (plans.back().busiest > goal && search.SwapGroups() && search.moved() <= max_moved);
  return plans;
}

// Reorders each rank's slots, so that the experts that it had before are where they were.
Placement KeepSlots(const ExpertLayout& layout, const Placement& before, const Placement& after) {
  Placement result = before;
  for (int first = 0; first < std::ssize(before); first += layout.slots_per_rank) {
    std::vector arriving(after.begin() + first, after.begin() + first + layout.slots_per_rank);
    std::vector<int> vacant;
    for (int slot = first; slot < first + layout.slots_per_rank; ++slot) {
      if (const auto kept = std::ranges::find(arriving, before[slot]); kept != arriving.end()) {
        arriving.erase(kept);
      } else {
        vacant.push_back(slot);
      }
    }
    for (size_t i = 0; i < vacant.size(); ++i) result[vacant[i]] = arriving[i];
  }
  return result;
}

}  // namespace

int MaxMovedSlots(const ExpertLayout& layout, int layers) {
  return std::max(2, layers * layout.ranks * layout.slots_per_rank / 10);
}

int SpareSlots(const ExpertLayout& layout) {
  const bool groups_move = Domains(layout) > 1 && layout.groups > layout.nodes;
  if (groups_move) return layout.slots_per_rank;
  return std::min(layout.slots_per_rank, std::max(2, (layout.slots_per_rank + 3) / 4));
}

std::vector<Placement> Rebalance(const ExpertLayout& layout, std::span<const Placement> placements,
                                 std::span<const std::vector<double>> loads) {
  const int layers = static_cast<int>(placements.size());
  int budget = MaxMovedSlots(layout, layers);
  std::vector<std::vector<LayerPlan>> plans(layers);
  std::vector<const LayerPlan*> chosen(layers);
  for (int layer = 0; layer < layers; ++layer) {
    plans[layer] = PlansFor(layout, placements[layer], loads[layer], budget);
    chosen[layer] = &plans[layer].front();
  }
  // This is the greedy method for a multiple-choice knapsack: of all layers' better plans that
  // the budget allows, take the one that gains most for each further slot.
  const int slots = layout.ranks * layout.slots_per_rank;
  while (true) {
    double best_rate = 0;
    int best_layer = 0;
    const LayerPlan* best = nullptr;
    for (int layer = 0; layer < layers; ++layer) {
      const LayerPlan& now = *chosen[layer];
      const double min_rate = kMinGainPerShareMoved * now.busiest / slots;
      for (const LayerPlan& next : plans[layer]) {
        if (next.busiest >= now.busiest || next.moved - now.moved > budget) continue;
        const double rate =
            (now.busiest - next.busiest) / std::max(1e-3, 1.0 * next.moved - now.moved);
        if (rate <= std::max(best_rate, min_rate)) continue;
        best_rate = rate;
        best_layer = layer;
        best = &next;
      }
    }
    if (best == nullptr) break;
    budget -= best->moved - chosen[best_layer]->moved;
    chosen[best_layer] = best;
  }
  std::vector<Placement> result(layers);
  for (int layer = 0; layer < layers; ++layer) {
    result[layer] = KeepSlots(layout, placements[layer], chosen[layer]->placement);
  }
  return result;
}

int MovedSlots(const Placement& before, const Placement& after) {
  return std::transform_reduce(before.begin(), before.end(), after.begin(), 0, std::plus(),
                               std::not_equal_to());
}

}  // namespace tandem::scheduler
