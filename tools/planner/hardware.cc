#include "tools/planner/hardware.h"

#include <vector>

#include "scheduler/headroom.h"

namespace tandem::planner {

std::span<const AssumptionInfo> AllAssumptions() {
  using A = Assumptions;
  static constexpr AssumptionInfo kNames[] = {
      {"product-efficiency", &A::gemm, "Fraction of the peak FLOPS that GEMMs reach"},
      {"attention-efficiency", &A::attention,
       "Fraction of the peak BF16 FLOPS that attention reaches"},
      {"memory-efficiency", &A::memory,
       "Fraction of the memory bandwidth reached for weights and activations"},
      {"kv-efficiency", &A::kv, "Fraction of the memory bandwidth reached for KV"},
      {"network-efficiency", &A::network,
       "Fraction of a link's rate that all-to-alls and KV transfers reach"},
      {"overlap-efficiency", &A::overlap,
       "Fraction of the FLOPS left to prefill while it overlaps"},
      {"balance-efficiency", &A::balance, "A unit's speed, relative to perfectly balanced experts"},
      {"usable-memory", &A::usable_memory,
       "Fraction of the device's memory for weights, buffers and KV"},
      {"mtp-acceptance", &A::acceptance, "Fraction of the draft tokens that are accepted"},
      {"utilization", &A::utilization, "Highest load on a pool, as a fraction of its capacity",
       0.99},
  };
  return kNames;
}

Assumptions DefaultAssumptions(bool gpu) {
  Assumptions assume{
      .gemm = {0.57, "DeepGEMM on an H800, V3's shapes at 4,096 rows: 1,124 of 1,979 TFLOPS"},
      .attention = {0.59, "FlashMLA's first release on an H800: 580 of 989 TFLOPS"},
      .memory = {0.68, "DeepGEMM on an H800, V3's shapes at 64 rows: 2,291 of 3,350 GB/s"},
      .kv = {0.9, "FlashMLA on an H800: 3,000 of 3,350 GB/s"},
      .network = {0.8, "DeepEP: 40 of 50 GB/s among 128 ranks, and 160 of 200 on NVLink"},
      .overlap = {0.82, "DeepSeek's prefill computes on 108 of 132 SMs"},
      .balance = {0.85, "SGLang on 32 H100s, real against even routing: 50,302 of 59,337 tokens/s"},
      .usable_memory = {0.9, "a policy: a worker leaves a tenth of a GPU free"},
      .acceptance = {0.85, "the low end in DeepSeek-V3's report"},
      .utilization = {scheduler::kMaxUtilization,
                      "a policy, the same as that of tandem_desired_workers"},
  };
  if (!gpu) {
    assume.gemm = assume.attention = {0.7, "tandem's prefill of SmolLM2 on an AMD EPYC"};
    assume.memory = {0.79, "tandem's decode of SmolLM2 on an AMD EPYC"};
    assume.kv = {0.56, "tandem's attention in decode of SmolLM2 on an AMD EPYC"};
    assume.overlap = {1, "no cores are set aside"};
  }
  return assume;
}

std::span<const Hardware> KnownHardware() {
  static const std::vector<Hardware> known = [] {
    // These are the SXM modules, each with a 400 Gb/s NIC. The data sheets count FLOPS with
    // sparsity and NVLink in both directions, so they show twice these figures.
    const Hardware h100{.name = "H100",
                        .memory_bytes = 80e9,
                        .memory_bandwidth = 3.35e12,
                        .bf16_flops = 989e12,
                        .fp8_flops = 1979e12,
                        .ranks_per_node = 8,
                        .node_bandwidth = 450e9,
                        .network_bandwidth = 50e9,
                        .assume = DefaultAssumptions(/*gpu=*/true)};
    Hardware h800 = h100;
    h800.name = "H800";
    h800.node_bandwidth = 200e9;
    // DeepSeek assumed this price for its own GPUs.
    h800.hour_price = 2;
    Hardware h200 = h100;
    h200.name = "H200";
    h200.memory_bytes = 141e9;
    h200.memory_bandwidth = 4.8e12;
    // These figures are for one of the rack's 72 GPUs.
    Hardware gb200 = h100;
    gb200.name = "GB200-NVL72";
    gb200.memory_bytes = 186e9;
    gb200.memory_bandwidth = 8e12;
    gb200.bf16_flops = 2500e12;
    gb200.fp8_flops = 5000e12;
    gb200.ranks_per_node = 72;
    gb200.node_bandwidth = 900e9;
    return std::vector{h800, h100, h200, gb200};
  }();
  return known;
}

}  // namespace tandem::planner
