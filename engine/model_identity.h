// How workers and disk caches tell one model, and one way of computing it, from another.
#pragma once

#include <string>

#include "engine/checkpoint/weights.h"
#include "engine/engine.h"

namespace tandem::engine {

// ModelInfo::fingerprint. Disk caches are filed by it, so its value for a model must never change.
std::string ModelFingerprint(const EngineOptions& options, const ModelConfig& config,
                             const Weights& weights);

// ModelInfo::kv_origin. `arithmetic` is the device's.
absl::StatusOr<std::string> KvOrigin(const EngineOptions& options, const ModelConfig& config,
                                     const Weights& weights, const std::string& arithmetic,
                                     bool fp8_dispatch);

}  // namespace tandem::engine
