// A model's settings as text, which goes into its fingerprint. Disk caches are filed by that, so
// the text of a model that has been served must never change.
#pragma once

#include <string>

#include "engine/config/model_config.h"

namespace tandem::engine {

// Describes each layer. A new field must be added so that its default leaves the text as it is.
std::string FingerprintText(const ModelConfig& model);

// The text under which caches of Llama, dense Qwen and the DeepSeek-V2 and V3 families are filed.
// It describes a model whose layers have one attention, and `moe` from `first_moe_layer` on.
std::string UniformFingerprintText(const ModelConfig& model, const MlpConfig& mlp,
                                   const MoeConfig* moe = nullptr, int first_moe_layer = 0);

}  // namespace tandem::engine
