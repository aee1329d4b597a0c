// Models, machines and workloads for the planner's tests.
#pragma once

#include <cmath>
#include <random>

#include "tools/planner/plan.h"

namespace tandem::planner {

// Llama-3.1-8B.
inline constexpr ModelShape kDense = {.vocab_size = 128256,
                                      .hidden_size = 4096,
                                      .layers = 32,
                                      .bf16_cache = {4096},
                                      .fp8_cache = {2112},
                                      .heads = 32,
                                      .kv_heads = 8,
                                      .qk_nope_dim = 128,
                                      .v_dim = 128,
                                      .intermediate_size = 14336};

inline constexpr ModelShape kV3 = {.vocab_size = 129280,
                                   .hidden_size = 7168,
                                   .layers = 61,
                                   .mtp = true,
                                   .weight_bytes = 1,
                                   .bf16_cache = {1152},
                                   .fp8_cache = {656},
                                   .heads = 128,
                                   .kv_heads = 1,
                                   .qk_nope_dim = 128,
                                   .v_dim = 128,
                                   .kv_lora_rank = 512,
                                   .rope_dim = 64,
                                   .q_lora_rank = 1536,
                                   .intermediate_size = 18432,
                                   .moe_layers = 58,
                                   .experts = 256,
                                   .top_k = 8,
                                   .expert_groups = 8,
                                   .topk_groups = 4,
                                   .moe_intermediate_size = 2048,
                                   .shared_intermediate_size = 2048};

inline const Hardware& H800() { return KnownHardware().front(); }

inline Workload FixedLengthLoad(double input, double output, double rate) {
  Workload load = DescribedWorkload({input}, {output}, /*hit_ratio=*/0);
  load.rate = rate;
  return load;
}

class RandomCases {
 public:
  explicit RandomCases(int seed) : random_(seed) {}

  int Int(int min, int max) { return std::uniform_int_distribution(min, max)(random_); }
  bool Coin() { return Int(0, 1) == 1; }
  // Draws from a log-uniform distribution.
  double Scale(double min, double max) {
    return min * std::pow(max / min, std::uniform_real_distribution()(random_));
  }

  planner::Setup AnySetup() {
    planner::Setup setup{Coin() ? kDense : kV3, KnownHardware()[Int(0, 3)], Coin(), Coin(),
                         Int(0, 40)};
    setup.model.layers = Int(4, 130);
    setup.model.hidden_size = 128 * Int(2, 100);
    setup.model.weight_bytes = Int(1, 2);
    setup.model.bf16_cache.sequence_bytes = setup.model.fp8_cache.sequence_bytes =
        Coin() ? 0 : Scale(1e5, 1e8);
    if (setup.model.moe_layers > 0) setup.model.moe_layers = setup.model.layers - Int(0, 3);
    for (double Hardware::*figure : {&Hardware::memory_bytes, &Hardware::memory_bandwidth,
                                     &Hardware::bf16_flops, &Hardware::network_bandwidth}) {
      setup.hardware.*figure *= Scale(0.1, 2);
    }
    return setup;
  }

  Workload AnyLoad() {
    Workload load = DescribedWorkload({Scale(1, 1e5), Scale(0.01, 3)},
                                      {Scale(1, 1e4), Scale(0.01, 3)}, Int(0, 10) / 10.0);
    load.rate = Scale(1e-3, 1e5);
    return load;
  }

 private:
  std::mt19937 random_;
};

}  // namespace tandem::planner
