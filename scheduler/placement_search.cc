#include "scheduler/placement_search.h"

#include <functional>
#include <limits>
#include <numeric>
#include <utility>

namespace tandem::scheduler {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
// Ranks are penalized from this share of the target on, so that a step does not fill one to the
// brim.
constexpr double kPenaltyFreeShare = 0.95;
// In units of the target's square. A step must lower the penalty by this, so that the search ends.
constexpr double kMinPenaltyGain = 1e-7;
// Is added to each step's cost in slots, which may be 0.
constexpr double kBaseCost = 0.25;

}  // namespace

PlacementSearch::PlacementSearch(const ExpertLayout& layout, const Placement& start,
                                 std::span<const double> loads, double target, int spare_slots)
    : layout_(layout),
      loads_(loads),
      target_(target),
      spare_slots_(spare_slots),
      placement_(start),
      ranks_of_(layout.experts),
      shares_(layout.experts),
      pinned_(layout.experts),
      rank_loads_(layout.ranks),
      surplus_(static_cast<size_t>(layout.ranks) * layout.experts),
      arrivals_(layout.ranks),
      changes_(layout.ranks) {
  for (int slot = 0; slot < std::ssize(start); ++slot) {
    ranks_of_[start[slot]].push_back(RankOf(slot));
  }
  UpdateLoads();
}

double PlacementSearch::Penalty(double load) const {
  const double excess = std::max(0.0, load - kPenaltyFreeShare * target_);
  return excess * excess;
}

int PlacementSearch::Cost(int rank, int removed, int added) {
  return (Surplus(rank, added) >= 0 ? 1 : 0) - (Surplus(rank, removed) > 0 ? 1 : 0);
}

bool PlacementSearch::Improve() {
  const int domain_slots = static_cast<int>(placement_.size()) / Domains(layout_);
  const int top = static_cast<int>(std::ranges::max_element(rank_loads_) - rank_loads_.begin());
  const int top_slot = top * layout_.slots_per_rank;
  const int first = top_slot / domain_slots * domain_slots;
  Step best;
  ConsiderSwaps(top, best);
  for (int own = top_slot; own < top_slot + layout_.slots_per_rank; ++own) {
    for (int other = first; other < first + domain_slots; ++other) {
      if (pinned_[placement_[own]] || pinned_[placement_[other]]) continue;
      if (Replicas(placement_[other]) > 1) ConsiderReplacement(other, placement_[own], best);
      if (Replicas(placement_[own]) > 1) ConsiderReplacement(own, placement_[other], best);
    }
  }
  if (best.slot < 0) best = PassReplicaOn(first, first + domain_slots);
  if (best.slot < 0) return false;
  if (best.other_slot >= 0) Assign(best.other_slot, placement_[best.slot]);
  Assign(best.slot, best.expert);
  UpdateLoads();
  return true;
}

PlacementSearch::Step PlacementSearch::PassReplicaOn(int first_slot, int end_slot) {
  const std::span experts = std::span(placement_).first(end_slot).subspan(first_slot);
  const auto share_with_fewer = [&](int expert) {
    return Replicas(expert) > 1 ? loads_[expert] / (Replicas(expert) - 1) : kUnbounded;
  };
  const int hottest = std::ranges::max(experts, {}, [&](int expert) { return shares_[expert]; });
  const int coldest = std::ranges::min(experts, {}, share_with_fewer);
  Step best{.score = -kUnbounded};
  if (share_with_fewer(coldest) >= shares_[hottest]) return best;
  for (int slot = first_slot; slot < end_slot; ++slot) {
    if (placement_[slot] == coldest) ConsiderReplacement(slot, hottest, best);
  }
  pinned_[hottest] = pinned_[coldest] = true;
  return best;
}

void PlacementSearch::ConsiderSwaps(int rank, Step& best) {
  const int domain_ranks = layout_.ranks / Domains(layout_);
  const int first = rank / domain_ranks * domain_ranks;
  const int slots = layout_.slots_per_rank;
  for (int other = first; other < first + domain_ranks; ++other) {
    const double gap = rank_loads_[rank] - rank_loads_[other];
    const double before = Penalty(rank_loads_[rank]) + Penalty(rank_loads_[other]);
    for (int a = rank * slots; a < (rank + 1) * slots; ++a) {
      for (int b = other * slots; b < (other + 1) * slots; ++b) {
        const double shift = shares_[placement_[a]] - shares_[placement_[b]];
        if (shift <= 0 || shift >= gap) continue;
        const int own_cost = Cost(rank, placement_[a], placement_[b]);
        const int other_cost = Cost(other, placement_[b], placement_[a]);
        if (arrivals_[rank] + own_cost > spare_slots_) continue;
        if (arrivals_[other] + other_cost > spare_slots_) continue;
        const double after =
            Penalty(rank_loads_[rank] - shift) + Penalty(rank_loads_[other] + shift);
        Consider({a, placement_[b], b}, before - after, own_cost + other_cost, best);
      }
    }
  }
}

void PlacementSearch::ConsiderReplacement(int slot, int expert, Step& best) {
  const int rank = RankOf(slot);
  const int removed = placement_[slot];
  const int cost = Cost(rank, removed, expert);
  if (removed == expert || arrivals_[rank] + cost > spare_slots_) return;
  // The other replicas of the one expert get more load, and those of the other get less.
  const double grown = loads_[removed] / (Replicas(removed) - 1);
  const double shrunk = loads_[expert] / (Replicas(expert) + 1);
  for (const int holder : ranks_of_[removed]) changes_[holder] += grown - shares_[removed];
  for (const int holder : ranks_of_[expert]) changes_[holder] += shrunk - shares_[expert];
  changes_[rank] += shrunk - grown;
  double gain = 0;
  for (const int changed : {removed, expert}) {
    for (const int holder : ranks_of_[changed]) {
      const double load = rank_loads_[holder];
      gain += Penalty(load) - Penalty(load + std::exchange(changes_[holder], 0));
    }
  }
  Consider({slot, expert}, gain, cost, best);
}

void PlacementSearch::Consider(Step step, double gain, int cost, Step& best) const {
  step.score = (gain - kMinPenaltyGain * target_ * target_) / (std::max(cost, 0) + kBaseCost);
  if (step.score > best.score) best = step;
}

bool PlacementSearch::SwapGroups() {
  const int nodes = Domains(layout_);
  if (nodes == 1) return false;
  const int group_size = layout_.experts / layout_.groups;
  std::vector<std::vector<int>> slots(layout_.groups);
  for (int slot = 0; slot < std::ssize(placement_); ++slot) {
    slots[placement_[slot] / group_size].push_back(slot);
  }
  const auto node_of = [&](int group) { return RankOf(slots[group][0]) / (layout_.ranks / nodes); };
  std::vector<double> group_loads(layout_.groups);
  std::vector<double> node_loads(nodes);
  for (int expert = 0; expert < layout_.experts; ++expert) {
    group_loads[expert / group_size] += loads_[expert];
    node_loads[node_of(expert / group_size)] += loads_[expert];
  }
  const auto top = std::ranges::max_element(node_loads) - node_loads.begin();
  // A smaller gain would never pay for the slots of two groups.
  double best_gain = 1e-3 * node_loads[top];
  std::pair best(-1, -1);
  for (int a = 0; a < layout_.groups; ++a) {
    for (int b = 0; b < layout_.groups && node_of(a) == top; ++b) {
      const double shift = group_loads[a] - group_loads[b];
      const double gain = std::min(shift, node_loads[top] - node_loads[node_of(b)] - shift);
      if (gain <= best_gain) continue;
      best_gain = gain;
      best = {a, b};
    }
  }
  if (best.first < 0) return false;
  PlaceGroup(best.first, slots[best.second]);
  PlaceGroup(best.second, slots[best.first]);
  UpdateLoads();
  return true;
}

void PlacementSearch::PlaceGroup(int group, std::vector<int> slots) {
  const int group_size = layout_.experts / layout_.groups;
  std::vector<int> experts(group_size);
  std::iota(experts.begin(), experts.end(), group * group_size);
  std::vector<int> replicas(layout_.experts, 1);
  const auto share = [&](int expert) { return loads_[expert] / replicas[expert]; };
  while (experts.size() < slots.size()) {
    experts.push_back(std::ranges::max(experts, {}, share));
    ++replicas[experts.back()];
  }
  // From the heaviest on, each goes to the least busy rank that has one of the slots left.
  std::ranges::stable_sort(experts, std::greater(), share);
  std::vector<double> sums = rank_loads_;
  for (const int slot : slots) sums[RankOf(slot)] -= shares_[placement_[slot]];
  for (const int expert : experts) {
    const auto slot = std::ranges::min_element(slots, {}, [&](int at) { return sums[RankOf(at)]; });
    sums[RankOf(*slot)] += share(expert);
    Assign(*slot, expert);
    slots.erase(slot);
  }
}

void PlacementSearch::Assign(int slot, int expert) {
  const int rank = RankOf(slot);
  const int removed = std::exchange(placement_[slot], expert);
  if (removed == expert) return;
  const int cost = Cost(rank, removed, expert);
  arrivals_[rank] += cost;
  moved_ += cost;
  --Surplus(rank, removed);
  ++Surplus(rank, expert);
  ranks_of_[removed].erase(std::ranges::find(ranks_of_[removed], rank));
  ranks_of_[expert].push_back(rank);
}

void PlacementSearch::UpdateLoads() {
  for (int expert = 0; expert < layout_.experts; ++expert) {
    shares_[expert] = loads_[expert] / Replicas(expert);
  }
  auto expert = placement_.begin();
  for (double& load : rank_loads_) {
    load = 0;
    for (int i = 0; i < layout_.slots_per_rank; ++i) load += shares_[*expert++];
  }
}

}  // namespace tandem::scheduler
