// How much of a device's memory becomes KV cache.
#pragma once

#include <memory>

#include "engine/config/model_config.h"
#include "engine/engine.h"
#include "kernels/device.h"

namespace tandem::engine {

// Call it last, since by default the cache takes what the weights and activations have left.
// The error names the flag that would help.
absl::StatusOr<std::unique_ptr<KvCache>> AllocateKvCache(const EngineOptions& options,
                                                         const ModelConfig& config,
                                                         CacheLayout layout,
                                                         kernels::Device& device);

}  // namespace tandem::engine
