#include "scheduler/placement.h"

#include <algorithm>
#include <queue>

#include "scheduler/packing.h"

namespace tandem::scheduler {
namespace {

int FirstRoutedExpert(const ExpertLayout& layout, int rank) {
  return rank * layout.experts / layout.ranks;
}

// Appends `slots` slots for `experts` on `ranks` ranks. Each spare slot goes to the expert with the
// highest load per replica.
void PlaceInDomain(std::vector<int> experts, std::span<const double> loads, int slots, int ranks,
                   Placement& placement) {
  std::vector<int> replicas(loads.size(), 1);
  const auto share = [&](int expert) { return loads[expert] / replicas[expert]; };
  // Indices are negated so that ties go to the first expert.
  std::priority_queue<std::pair<double, int>> hottest;
  for (int i = 0; i < std::ssize(experts); ++i) hottest.emplace(share(experts[i]), -i);
  while (std::ssize(experts) < slots) {
    const int index = -hottest.top().second;
    hottest.pop();
    const int expert = experts[index];
    experts.push_back(expert);
    ++replicas[expert];
    hottest.emplace(share(expert), -index);
  }
  std::vector<double> weights(slots);
  std::ranges::transform(experts, weights.begin(), share);
  Packing packing = PackGreedily(weights, ranks);
  ImproveBySwapping(weights, ranks, packing);
  for (const int item : packing) placement.push_back(experts[item]);
}

// `groups` are listed domain by domain.
Placement PlaceGroups(const ExpertLayout& layout, const Packing& groups,
                      std::span<const double> loads) {
  const int domains = Domains(layout);
  const int ranks = layout.ranks / domains;
  const int group_size = layout.experts / static_cast<int>(groups.size());
  const size_t share = groups.size() / domains;
  Placement placement;
  for (int domain = 0; domain < domains; ++domain) {
    std::vector<int> experts;
    for (const int group : std::span(groups).subspan(domain * share, share)) {
      for (int i = 0; i < group_size; ++i) experts.push_back(group * group_size + i);
    }
    PlaceInDomain(std::move(experts), loads, ranks * layout.slots_per_rank, ranks, placement);
  }
  return placement;
}

}  // namespace

int Domains(const ExpertLayout& layout) {
  return layout.groups % layout.nodes == 0 ? layout.nodes : 1;
}

int PrimaryExperts(const ExpertLayout& layout, int rank) {
  return FirstRoutedExpert(layout, rank + 1) - FirstRoutedExpert(layout, rank);
}

Placement EvenPlacement(const ExpertLayout& layout) {
  const int domain_size = layout.experts / Domains(layout);
  Placement placement;
  for (int rank = 0; rank < layout.ranks; ++rank) {
    const int first = FirstRoutedExpert(layout, rank);
    for (int slot = 0; slot < layout.slots_per_rank; ++slot) {
      placement.push_back(first / domain_size * domain_size + (first + slot) % domain_size);
    }
  }
  return placement;
}

Placement BalancedPlacement(const ExpertLayout& layout, std::span<const double> loads) {
  const int domains = Domains(layout);
  if (domains == 1) return PlaceGroups(layout, {0}, loads);
  std::vector<double> group_loads(layout.groups);
  for (int expert = 0; expert < layout.experts; ++expert) {
    group_loads[expert / (layout.experts / layout.groups)] += loads[expert];
  }
  const Packing greedy = PackGreedily(group_loads, domains);
  Packing improved = greedy;
  ImproveBySwapping(group_loads, domains, improved);
  Placement placement = PlaceGroups(layout, greedy, loads);
  if (improved == greedy) return placement;
  // A placement with better balanced nodes may still have a busier rank.
  Placement other = PlaceGroups(layout, improved, loads);
  const bool better = BusiestRank(layout, other, loads) < BusiestRank(layout, placement, loads);
  return better ? other : placement;
}

double BusiestRank(const ExpertLayout& layout, const Placement& placement,
                   std::span<const double> loads) {
  std::vector<int> replicas(layout.experts);
  for (const int expert : placement) ++replicas[expert];
  std::vector<double> sums(layout.ranks);
  for (int slot = 0; slot < std::ssize(placement); ++slot) {
    sums[slot / layout.slots_per_rank] += loads[placement[slot]] / replicas[placement[slot]];
  }
  return std::ranges::max(sums);
}

}  // namespace tandem::scheduler
