#include "engine/layers/expert_weights.h"

namespace tandem::engine {
namespace {

constexpr std::string_view kExpertNumber = "{}";

}  // namespace

std::string TensorName(const std::string& prefix, const ExpertTensor& tensor, int expert) {
  std::string name = tensor.name;
  const size_t at = name.find(kExpertNumber);
  if (at != std::string::npos) name.replace(at, kExpertNumber.size(), std::to_string(expert));
  return prefix + name;
}

absl::StatusOr<StoredMatrix> ExpertSource::Read(Weights& weights, int expert,
                                                kernels::Matrix kernels::Mlp::*matrix) const {
  const bool down = matrix == &kernels::Mlp::down;
  const ExpertTensor& tensor =
      down ? names.down_proj : (matrix == &kernels::Mlp::up ? names.up_proj : names.gate_proj);
  const int rows = down ? hidden_size : intermediate_size;
  const int cols = down ? intermediate_size : hidden_size;
  const std::string name = TensorName(prefix, tensor, expert);
  if (tensor.name.find(kExpertNumber) != std::string::npos) return weights.Matrix(name, rows, cols);

  const std::string scales = prefix + tensor.scales;
  ASSIGN_OR_RETURN(StoredMatrix stored,
                   weights.Matrix(name, tensor.parts * rows, cols, {num_experts, expert, scales}));
  if (!stored.view.CanSliceAt(tensor.part * rows)) {
    return Unimplemented(
        "tensor {} has blocks of {} rows that share a scale, so each of its matrices must have a "
        "multiple of that many rows, not {}",
        name, stored.view.info().block_rows, rows);
  }
  stored.view = stored.view.SliceRows(tensor.part * rows, rows);
  return stored;
}

std::string ExpertSource::Describe(int expert) const {
  return fmt::format("expert {} of {}", expert, prefix.substr(0, prefix.size() - 1));
}

}  // namespace tandem::engine
