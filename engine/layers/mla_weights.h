#pragma once

#include <vector>

#include "engine/layers/weight_loader.h"

namespace tandem::engine {

// Cuts `module`, a layer's kv_b_proj, into each head's matrices.
absl::StatusOr<std::vector<kernels::MlaHeadWeights>> LoadMlaHeads(WeightLoader& loader,
                                                                  const MlaConfig& config,
                                                                  const std::string& module);

}  // namespace tandem::engine
