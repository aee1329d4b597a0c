#include "tools/planner/simulation/expert_loads.h"

#include <cmath>
#include <utility>

#include "engine/unit/layout.h"
#include "scheduler/rebalance.h"

namespace tandem::planner {
namespace {

// The loads change in this many jumps for each Conditions::expert_drift.
constexpr double kDriftJumps = 200;
// Layers are alike and independent, so this many stand for all. The fewer there are, the less a
// rank's good and bad layers cancel out, so this errs towards imbalance.
constexpr int kMaxSimulatedLayers = 16;

}  // namespace

ExpertLoads::ExpertLoads(const Unit& unit, const Conditions& conditions)
    : conditions_(conditions), random_(conditions.seed) {
  shares_.of_rank.assign(unit.dp_size(), 1);
  if (!unit.expert_parallel()) return;
  const ModelShape& model = unit.setup->model;
  layout_ = ExpertLayoutOf(unit.SettingsFor(1).unit, unit.ranks, model.routing());
  const std::vector<double> zeros(model.experts);
  layers_.assign(std::min(model.moe_layers, kMaxSimulatedLayers),
                 {zeros, zeros, zeros, scheduler::EvenPlacement(layout_)});
  Drift(0);
  for (Layer& layer : layers_) {
    if (conditions.rebalance_steps > 0) layer.placement = BalancedPlacement(layout_, layer.loads);
  }
  UpdateShares();
}

const ExpertShares& ExpertLoads::ForStep(double now, double tokens) {
  if (layers_.empty()) return shares_;
  const double elapsed = (now - drifted_at_) / conditions_.expert_drift;
  const bool drifts = elapsed * kDriftJumps >= 1;
  const bool rebalances =
      conditions_.rebalance_steps > 0 && ++steps_since_rebalance_ > conditions_.rebalance_steps;
  if (drifts || rebalances) {
    CountTokens();
    if (rebalances) Rebalance();
    if (drifts) {
      Drift(std::exp(-elapsed));
      drifted_at_ = now;
    }
    UpdateShares();
  }
  uncounted_tokens_ += tokens;
  return shares_;
}

void ExpertLoads::Drift(double correlation) {
  const double deviation = std::sqrt(std::log1p(std::pow(conditions_.expert_spread, 2)));
  const double fresh = std::sqrt(1 - correlation * correlation);
  std::normal_distribution<double> normal;
  for (Layer& layer : layers_) {
    double sum = 0;
    for (int expert = 0; expert < layout_.experts; ++expert) {
      layer.normal[expert] = correlation * layer.normal[expert] + fresh * normal(random_);
      sum += layer.loads[expert] = std::exp(deviation * layer.normal[expert]);
    }
    for (double& load : layer.loads) load /= sum;
  }
}

void ExpertLoads::CountTokens() {
  const double tokens = std::exchange(uncounted_tokens_, 0);
  for (Layer& layer : layers_) {
    for (int expert = 0; expert < layout_.experts; ++expert) {
      layer.counted[expert] += tokens * layer.loads[expert];
    }
  }
}

void ExpertLoads::Rebalance() {
  steps_since_rebalance_ = 1;
  std::vector<scheduler::Placement> placements;
  std::vector<std::vector<double>> counts;
  for (Layer& layer : layers_) {
    placements.push_back(layer.placement);
    counts.push_back(layer.counted);
    // Older counts weigh half as much in each round.
    for (double& count : layer.counted) count /= 2;
  }
  placements = scheduler::Rebalance(layout_, placements, counts);
  for (size_t i = 0; i < layers_.size(); ++i) layers_[i].placement = std::move(placements[i]);
}

void ExpertLoads::UpdateShares() {
  const double weight = static_cast<double>(layout_.ranks) / static_cast<double>(layers_.size());
  shares_ = {std::vector<double>(layout_.ranks), 0};
  for (const Layer& layer : layers_) {
    std::vector<int> replicas(layout_.experts);
    for (const int expert : layer.placement) ++replicas[expert];
    for (int slot = 0; slot < std::ssize(layer.placement); ++slot) {
      const int expert = layer.placement[slot];
      shares_.of_rank[slot / layout_.slots_per_rank] +=
          weight * layer.loads[expert] / replicas[expert];
    }
    shares_.busiest += weight * BusiestRank(layout_, layer.placement, layer.loads);
  }
}

}  // namespace tandem::planner
