#include "engine/kv_budget.h"

#include <algorithm>

namespace tandem::engine {
namespace {

// In bytes. `share` is the part of the device that this engine may count on.
uint64_t DefaultKvBytes(kernels::Device& device, double share, uint64_t scratch, uint64_t enough) {
  const kernels::MemoryUsage usage = device.memory().Usage();
  if (!device.info().is_gpu) {
    // A CPU's memory has other uses.
    const double part = std::min(share / 2, 0.25) * static_cast<double>(usage.free);
    return std::min(static_cast<uint64_t>(part), enough);
  }
  return std::min(UsableGpuBytes(usage, share), usage.free - std::min(usage.free, scratch));
}

}  // namespace

uint64_t UsableGpuBytes(const kernels::MemoryUsage& usage, double share) {
  const double own = share * static_cast<double>(usage.total);
  const double left =
      std::min(static_cast<double>(usage.free), own - static_cast<double>(usage.held));
  return static_cast<uint64_t>(std::max(0.0, left - own / 10));
}

absl::StatusOr<std::unique_ptr<KvCache>> AllocateKvCache(const EngineOptions& options,
                                                         const ModelConfig& config,
                                                         CacheLayout layout,
                                                         kernels::Device& device,
                                                         uint64_t scratch_bytes) {
  constexpr int kEnoughFullContexts = 16;
  const int state_slots = options.max_sequences;
  const uint64_t enough =
      layout.MemoryBytes(kEnoughFullContexts * PagesFor(config.max_positions), state_slots);
  const uint64_t bytes = options.kv_memory.value_or(
      DefaultKvBytes(device, options.device_share, scratch_bytes, enough));
  const int pages = layout.MaxPages(bytes, state_slots);
  const uint64_t least = layout.MemoryBytes(1, state_slots);
  if (pages == 0 && !options.kv_memory) {
    return ResourceExhausted(
        "the weights leave no memory for KV within --device-share {:g}: a page needs {} bytes, and "
        "{} MiB of the device are free; set --kv-memory to use some of those",
        options.device_share, least, device.memory().Usage().free >> 20);
  }
  if (pages == 0) {
    return InvalidArgument("--kv-memory: {} bytes hold no page of {} tokens, which takes {}", bytes,
                           kPageTokens, least);
  }
  const auto memory = device.memory().AllocateSparse(layout.MemoryBytes(pages, state_slots));
  RETURN_IF_ERROR(Annotate(memory.status(), "--kv-memory"));
  return std::make_unique<KvCache>(std::move(layout), *memory, pages, state_slots,
                                   device.memory().staging());
}

}  // namespace tandem::engine
