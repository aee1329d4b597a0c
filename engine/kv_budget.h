// How much of a device's memory becomes KV cache.
#pragma once

#include <memory>

#include "engine/config/model_config.h"
#include "engine/engine.h"
#include "kernels/device.h"

namespace tandem::engine {

// What an engine may still take of its `share` of a GPU, unless --kv-memory is given. A tenth of
// the share stays free for scratch memory, CUDA graphs and the context.
uint64_t UsableGpuBytes(const kernels::MemoryUsage& usage, double share);

// Call it last, since by default the cache takes what the weights and activations have left.
// On a GPU it leaves at least `scratch_bytes` free, which the device's operations will grow to.
// The error names the flag that would help.
absl::StatusOr<std::unique_ptr<KvCache>> AllocateKvCache(const EngineOptions& options,
                                                         const ModelConfig& config,
                                                         CacheLayout layout,
                                                         kernels::Device& device,
                                                         uint64_t scratch_bytes);

}  // namespace tandem::engine
