// A local search that improves one layer's placement in small steps, and counts what they cost.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "scheduler/placement.h"

namespace tandem::scheduler {

// Every placement on its way is valid: each expert has a slot, and stays within its group's domain.
// A copy of the search goes on independently. `loads` must outlive it.
class PlacementSearch {
 public:
  // `target` is a load that the busiest rank can be brought down to. No rank gets more than
  // `spare_slots` experts that it did not have at the start, except by SwapGroups.
  PlacementSearch(const ExpertLayout& layout, const Placement& start, std::span<const double> loads,
                  double target, int spare_slots);

  const Placement& placement() const { return placement_; }
  double busiest() const { return std::ranges::max(rank_loads_); }
  // How many experts the ranks would have to take in. Changing a slot again costs nothing more.
  int moved() const { return moved_; }

  // Relieves the busiest rank by the step that helps most for each slot that it moves. A step swaps
  // two slots' experts, or gives a redundant replica's slot to another expert. If none helps, it
  // tries PassReplicaOn, after which `busiest` may be higher. Returns false if nothing is left to
  // try.
  bool Improve();

  // Swaps a group of the busiest node with the group of another node that relieves it most. Returns
  // false if none does.
  bool SwapGroups();

 private:
  // Puts `expert` into `slot`, and what was there into `other_slot` if that is not negative.
  struct Step {
    int slot = -1;
    int expert = 0;
    int other_slot = -1;
    double score = 0;
  };

  int RankOf(int slot) const { return slot / layout_.slots_per_rank; }
  int Replicas(int expert) const { return static_cast<int>(ranks_of_[expert].size()); }
  int16_t& Surplus(int rank, int expert) { return surplus_[rank * layout_.experts + expert]; }
  // The search lowers the sum of this over the ranks. Unlike the maximum, that also falls when one
  // of several equally busy ranks is relieved.
  double Penalty(double load) const;
  // By how much the rank's arrivals grow if it holds `added` in place of `removed`.
  int Cost(int rank, int removed, int added);

  // The way out when no step helps: the expert with the highest load per replica gets a replica
  // from the one that misses it least, as in a fresh plan. That may do harm until some swaps
  // follow.
  Step PassReplicaOn(int first_slot, int end_slot);
  void ConsiderSwaps(int rank, Step& best);
  void ConsiderReplacement(int slot, int expert, Step& best);
  void Consider(Step step, double gain, int cost, Step& best) const;
  // Fills `slots` with the experts of `group`, and with replicas of the hottest of them.
  void PlaceGroup(int group, std::vector<int> slots);
  void Assign(int slot, int expert);
  void UpdateLoads();

  ExpertLayout layout_;
  std::span<const double> loads_;
  double target_;
  int spare_slots_;
  Placement placement_;
  // [experts]: the rank of each replica, and the load that each replica gets.
  std::vector<std::vector<int>> ranks_of_;
  std::vector<double> shares_;
  // [experts]: whether PassReplicaOn has set its number of replicas, which other steps must not
  // undo.
  std::vector<bool> pinned_;
  // [ranks]
  std::vector<double> rank_loads_;
  // [ranks, experts]: how many more replicas a rank has than at the start.
  std::vector<int16_t> surplus_;
  // [ranks]: the sum of a rank's positive surpluses.
  std::vector<int> arrivals_;
  int moved_ = 0;
  // [ranks]: scratch for ConsiderReplacement, which leaves it zero.
  std::vector<double> changes_;
};

}  // namespace tandem::scheduler
