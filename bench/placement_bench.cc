// Times the expert placement (EPLB) of all 58 MoE layers of DeepSeek-V3, for shuffled Zipf loads.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "scheduler/placement.h"

namespace tandem::scheduler {
namespace {

void PlanAllLayers(benchmark::State& state) {
  const auto ranks = static_cast<int>(state.range(0));
  const ExpertLayout layout{256, 8, ranks, static_cast<int>(state.range(1)), 288 / ranks};
  std::mt19937 random(1);
  std::vector<std::vector<double>> layers(58);
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const double exponent = 0.3 + 0.9 * static_cast<double>(layer) / 57;
    for (int place = 1; place <= 256; ++place) layers[layer].push_back(std::pow(place, -exponent));
    std::ranges::shuffle(layers[layer], random);
  }
  while (state.KeepRunning()) {
    for (const auto& loads : layers) benchmark::DoNotOptimize(BalancedPlacement(layout, loads));
  }
}
BENCHMARK(PlanAllLayers)
    ->ArgNames({"ranks", "nodes"})
    ->Args({32, 4})
    ->Args({32, 1})
    ->Args({144, 1})
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace tandem::scheduler
