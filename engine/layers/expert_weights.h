// A layer's routed experts: where they are in the checkpoint, and which of them this rank holds.
#pragma once

#include <string>
#include <vector>

#include "engine/checkpoint/weights.h"
#include "engine/config/model_config.h"
#include "kernels/device.h"

namespace tandem::engine {

struct ExpertSource {
  // Such as "model.layers.3.".
  std::string prefix;
  MoeTensors names;
  int num_experts = 0;
  int intermediate_size = 0;
  int hidden_size = 0;

  // Reads the expert's matrix that kernels::Mlp keeps in `matrix`.
  absl::StatusOr<StoredMatrix> Read(Weights& weights, int expert,
                                    kernels::Matrix kernels::Mlp::*matrix) const;
  // For an error message.
  std::string Describe(int expert) const;
};

inline constexpr kernels::Matrix kernels::Mlp::*kMlpMatrices[] = {
    &kernels::Mlp::gate, &kernels::Mlp::up, &kernels::Mlp::down};

// The full name of the tensor that holds this expert's matrix.
std::string TensorName(const std::string& prefix, const ExpertTensor& tensor, int expert);

struct LayerExperts {
  // Counts the model's MoE layers from 0.
  int index = 0;
  ExpertSource source;
  // This rank's physical experts. The balancer replaces them between steps.
  std::vector<kernels::Mlp> local;
  // With LoadPlan::checksum_experts: the checksum of each expert that was first in `local`.
  std::vector<uint64_t> loaded_checksums;
  // Only in a unit.
  kernels::ExpertMap map;
};

}  // namespace tandem::engine
