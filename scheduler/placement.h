// Expert-parallel load balancing (EPLB): decides which rank of a unit holds which experts of a
// layer.
#pragma once

#include <span>
#include <vector>

namespace tandem::scheduler {

struct ExpertLayout {
  int experts = 0;
  // Expert groups are runs of consecutive experts. A token is routed to only a few groups.
  int groups = 1;
  int ranks = 1;
  // `nodes` must divide `ranks`. If it also divides `groups`, placement is hierarchical: all
  // replicas of a group's experts stay on one node, so a token goes to no more nodes than groups.
  int nodes = 1;
  // ranks × slots_per_rank must be at least `experts`. The remaining slots hold redundant experts.
  int slots_per_rank = 0;
};

// A domain is a set of ranks that holds all replicas of its experts: each node if placement is
// hierarchical, and otherwise the whole unit. Returns their number.
int Domains(const ExpertLayout& layout);

// The logical expert in each physical slot, listed rank by rank. Every expert has at least one
// slot, and its replicas share its load equally.
using Placement = std::vector<int>;

// The initial placement, before any load is known. Each rank gets a run of consecutive experts, and
// fills its spare slots with replicas of the experts that follow.
Placement EvenPlacement(const ExpertLayout& layout);
// Returns how many of a rank's slots in the initial placement hold primary experts, not replicas.
int PrimaryExperts(const ExpertLayout& layout, int rank);

// Minimizes the busiest rank's load, given each expert's load. It starts from the greedy method of
// DeepSeek's EPLB and accepts only changes that help, so it is never worse than that method.
Placement BalancedPlacement(const ExpertLayout& layout, std::span<const double> loads);

// Returns the load of the busiest rank.
double BusiestRank(const ExpertLayout& layout, const Placement& placement,
                   std::span<const double> loads);

}  // namespace tandem::scheduler
