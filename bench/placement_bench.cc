// Simulates rebalancing (EPLB) for the 58 MoE layers of DeepSeek-V3, with 256 experts and 32
// copies, and compares it with making a fresh plan in each round. The loads are made up: an
// expert's load is log-normal, and its logarithm follows a random walk that keeps that
// distribution.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <numeric>
#include <random>

#include "scheduler/rebalance.h"

namespace tandem::scheduler {
namespace {

constexpr int kLayers = 58;
constexpr int kExperts = 256;
constexpr int kSlots = 288;
constexpr ExpertLayout kLayouts[] = {
    {kExperts, 8, 32, 4, 9}, {kExperts, 8, 32, 1, 9}, {kExperts, 8, 144, 1, 2}};

// For each rank, counts the experts that it has in `after` and had in none of its slots `before`.
std::vector<int> Arrivals(const ExpertLayout& layout, const Placement& before, Placement after) {
  std::vector<int> arrivals(layout.ranks, layout.slots_per_rank);
  for (int slot = 0; slot < kSlots; ++slot) {
    const int rank = slot / layout.slots_per_rank;
    const auto own = after.begin() + ptrdiff_t{rank} * layout.slots_per_rank;
    const auto kept = std::find(own, own + layout.slots_per_rank, before[slot]);
    if (kept == own + layout.slots_per_rank) continue;
    *kept = -1;
    --arrivals[rank];
  }
  return arrivals;
}

double ShareOfSlots(const std::vector<int>& arrivals) {
  return std::reduce(arrivals.begin(), arrivals.end(), 0.0) / (kLayers * kSlots);
}

class Simulation {
 public:
  struct Round {
    // Shares of all slots.
    double moved = 0;
    double fresh_moved = 0;
    // Layers move one after another, and each waits for the rank that reads the most experts.
    int reads_in_turn = 0;
    double cpu_seconds = 0;
  };

  // It starts with a fresh plan.
  explicit Simulation(const ExpertLayout& layout) : layout_(layout) {
    Drift(1);
    for (const auto& loads : loads_) fresh_.push_back(BalancedPlacement(layout, loads));
    ours_ = fresh_;
  }

  // `step` is the share of each logarithm's deviation that is drawn anew. With 1, all of it is.
  void Drift(double step) {
    for (int layer = 0; layer < kLayers; ++layer) {
      // The hottest expert has about 4 times the mean in the first layer, and 10 times in the last.
      const double deviation = 0.5 + 0.5 * layer / (kLayers - 1);
      std::vector<double>& loads = loads_[layer];
      for (int expert = 0; expert < kExperts; ++expert) {
        double& walk = walks_[layer][expert];
        walk = walk * std::sqrt(1 - step * step) + step * normal_(random_);
        loads[expert] = std::exp(deviation * walk);
      }
      const double mean_rank = std::reduce(loads.begin(), loads.end()) / layout_.ranks;
      for (double& load : loads) load /= mean_rank;
    }
  }

  Round Plan() {
    const std::clock_t start = std::clock();
    const std::vector<Placement> next = Rebalance(layout_, ours_, loads_);
    Round round{.cpu_seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC};
    for (int layer = 0; layer < kLayers; ++layer) {
      const Placement fresh = BalancedPlacement(layout_, loads_[layer]);
      const std::vector<int> arrivals = Arrivals(layout_, ours_[layer], next[layer]);
      round.moved += ShareOfSlots(arrivals);
      round.reads_in_turn += std::ranges::max(arrivals);
      round.fresh_moved += ShareOfSlots(Arrivals(layout_, fresh_[layer], fresh));
      fresh_[layer] = fresh;
    }
    ours_ = next;
    return round;
  }

  // The busiest rank over the mean, for the present loads.
  double imbalance() const { return Imbalance(ours_); }
  double fresh_imbalance() const { return Imbalance(fresh_); }

 private:
  double Imbalance(const std::vector<Placement>& placements) const {
    double sum = 0;
    for (int layer = 0; layer < kLayers; ++layer) {
      sum += BusiestRank(layout_, placements[layer], loads_[layer]);
    }
    return sum / kLayers;
  }

  const ExpertLayout layout_;
  std::mt19937 random_{1};
  std::normal_distribution<double> normal_;
  std::vector<std::vector<double>> walks_{kLayers, std::vector<double>(kExperts)};
  std::vector<std::vector<double>> loads_ = walks_;
  std::vector<Placement> ours_;
  std::vector<Placement> fresh_;
};

void ReportDrift(const ExpertLayout& layout, double step) {
  constexpr int kWarmUpRounds = 10;
  constexpr int kRounds = 20;
  Simulation simulation(layout);
  Simulation::Round sum;
  double most_moved = 0;
  // Ours and the fresh plan's, for the loads that were planned for, and for those of a round later.
  double imbalances[4] = {};
  for (int index = -kWarmUpRounds; index < kRounds; ++index) {
    const Simulation::Round round = simulation.Plan();
    const double ours = simulation.imbalance();
    const double fresh = simulation.fresh_imbalance();
    simulation.Drift(step);
    most_moved = std::max(most_moved, round.moved);
    if (index < 0) continue;
    sum.moved += round.moved;
    sum.fresh_moved += round.fresh_moved;
    sum.reads_in_turn += round.reads_in_turn;
    sum.cpu_seconds += round.cpu_seconds;
    imbalances[0] += ours / kRounds;
    imbalances[1] += fresh / kRounds;
    imbalances[2] += simulation.imbalance() / kRounds;
    imbalances[3] += simulation.fresh_imbalance() / kRounds;
  }
  fmt::print(
      "| {}, {} | {} | {:.1f}% ({:.1f}%) | {:.0f}% | {:.3f} / {:.3f} | {:.3f} / {:.3f} | {} | "
      "{:.0f} |\n",
      layout.ranks, layout.nodes, step, 100 * sum.moved / kRounds, 100 * most_moved,
      100 * sum.fresh_moved / kRounds, imbalances[0], imbalances[1], imbalances[2], imbalances[3],
      sum.reads_in_turn / kRounds, 1e3 * sum.cpu_seconds / kRounds);
}

void ReportShift(const ExpertLayout& layout) {
  Simulation simulation(layout);
  simulation.Drift(1);
  std::string imbalances = fmt::format("{:.3f}", simulation.imbalance());
  double moved = 0;
  double slowest = 0;
  int rounds = 0;
  do {
    const Simulation::Round round = simulation.Plan();
    moved += round.moved;
    slowest = std::max(slowest, round.cpu_seconds);
    imbalances += fmt::format(", {:.3f}", simulation.imbalance());
  } while (++rounds < 20 && simulation.imbalance() > 1.02 * simulation.fresh_imbalance());
  fmt::print("| {}, {} | {} | {:.3f} | {} | {:.0f}% | {:.0f} |\n", layout.ranks, layout.nodes,
             imbalances, simulation.fresh_imbalance(), rounds, 100 * moved, 1e3 * slowest);
}

}  // namespace
}  // namespace tandem::scheduler

int main() {
  using tandem::scheduler::kLayouts;
  fmt::print(
      "| ranks, nodes | drift | slots moved (most) | by a fresh plan | imbalance, ours / fresh "
      "| a round later | reads in turn | ms to plan |\n|---|---|---|---|---|---|---|---|\n");
  for (const auto& layout : kLayouts) {
    for (const double step : {0.03, 0.1, 0.25}) tandem::scheduler::ReportDrift(layout, step);
  }
  fmt::print(
      "\n| ranks, nodes | imbalance after a shift, and after each round | fresh | rounds to within "
      "2% | slots moved in all | most ms to plan |\n|---|---|---|---|---|---|\n");
  for (const auto& layout : kLayouts) tandem::scheduler::ReportShift(layout);
}
