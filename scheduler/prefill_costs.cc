#include "scheduler/prefill_costs.h"

namespace tandem::scheduler {
namespace {

// The FLOPs of attention that a device does in the time that one byte takes.
struct Ratios {
  double memory;
  double network;
};
// An H800 attends at 580 TFLOPS, reads 3 TB/s, and has a link of 40 GB/s.
constexpr Ratios kGpu{200, 14500};
// Each core reads 3 GB/s, and a rank moves 2 GB/s over TCP.
constexpr Ratios CpuRatios(int cores) { return {kCoreFlops / 3e9, cores * kCoreFlops / 2e9}; }

// DeepSeek leaves 108 of an H800's 132 SMs to computing while it overlaps.
constexpr double kGpuOverlap = 132.0 / 108;

// A fetched page crosses the network twice: to the rank that relays it, and on from there.
constexpr double kFetchHops = 2;

}  // namespace

PrefillCosts PrefillCosts::Estimate(const PrefillWork& work, bool on_gpu, int cores) {
  const Ratios ratios = on_gpu ? kGpu : CpuRatios(cores);
  // A GPU's FP8 GEMMs run at twice the rate of its attention, which is in BF16.
  const double gemm = on_gpu && work.eight_bit_weights ? 0.5 : 1;
  return {.token = gemm * work.token_flops,
          .pair = work.pair_flops,
          .context = gemm * work.expansion_flops + ratios.memory * work.kv_bytes,
          .routed = gemm * work.routed_flops,
          .exchange = ratios.network * work.exchange_bytes,
          .fetch = ratios.network * kFetchHops * work.kv_bytes,
          .overlap = on_gpu ? kGpuOverlap : 1};
}

}  // namespace tandem::scheduler
