#include "engine/layers/weight_loader.h"

#include <xxhash.h>

#include <algorithm>

namespace tandem::engine {
namespace {

using kernels::HostMatrix;
using kernels::Quantization;
using kernels::WeightFormat;

// The format in which the device's GEMMs take a matrix that is stored in `stored`.
WeightFormat FormatFor(const kernels::Device& device, WeightFormat stored) {
  const bool wide = stored == WeightFormat::kF32 || stored == WeightFormat::kF16;
  return wide && !device.info().keeps_f32_weights ? WeightFormat::kBf16 : stored;
}

// Returns the matrix in that format, converted into `storage` if need be.
HostMatrix ForDevice(const kernels::Device& device, const HostMatrix& matrix,
                     kernels::OwnedMatrix& storage) {
  const WeightFormat format = FormatFor(device, matrix.format);
  if (format == matrix.format) return matrix;
  storage = Convert(matrix, format);
  return storage.view();
}

absl::StatusOr<kernels::Matrix> PackFor(kernels::Device& device, const HostMatrix& matrix,
                                        Quantization quantization, kernels::SharedArena* shared) {
  kernels::OwnedMatrix converted;
  return device.linear().Pack(ForDevice(device, matrix, converted), quantization, shared);
}

absl::Status CheckOneFormat(const kernels::Mlp& mlp, const std::string& name) {
  if (mlp.gate.format == mlp.up.format && mlp.down.format == mlp.up.format) return absl::OkStatus();
  return Unimplemented("the three matrices of {} differ in dtype", name);
}

uint64_t ChainChecksum(uint64_t checksum, const HostMatrix& matrix) {
  checksum = XXH3_64bits_withSeed(&matrix.format, sizeof(matrix.format), checksum);
  checksum = XXH3_64bits_withSeed(matrix.data, matrix.value_bytes(), checksum);
  return XXH3_64bits_withSeed(matrix.scales, matrix.scale_bytes(), checksum);
}

}  // namespace

void WeightLoader::Count(const HostMatrix& matrix) {
  bytes_ += PackedBytes(HostMatrix{FormatFor(device_, matrix.format), matrix.rows, matrix.cols},
                        plan_.quantization);
}

absl::StatusOr<StoredMatrix> WeightLoader::Read(const std::string& module, int rows, int cols) {
  ASSIGN_OR_RETURN(StoredMatrix stored, weights_.Matrix(module + ".weight", rows, cols));
  Count(stored.view);
  return stored;
}

absl::StatusOr<kernels::Matrix> WeightLoader::Pack(const HostMatrix& matrix) {
  return PackFor(device_, matrix, plan_.quantization, plan_.shared);
}

absl::StatusOr<kernels::Matrix> WeightLoader::Matrix(const std::string& module, int rows,
                                                     int cols) {
  ASSIGN_OR_RETURN(const StoredMatrix stored, Read(module, rows, cols));
  return Pack(stored.view);
}

absl::StatusOr<LinearWeights> WeightLoader::Linear(const std::string& module, int rows, int cols,
                                                   bool bias) {
  LinearWeights linear;
  ASSIGN_OR_RETURN(linear.weights, Matrix(module, rows, cols));
  if (bias) {
    ASSIGN_OR_RETURN(linear.bias, Vector(module + ".bias", rows));
  }
  return linear;
}

absl::StatusOr<kernels::Matrix> WeightLoader::Embedding(const std::string& module, int rows,
                                                        int cols) {
  ASSIGN_OR_RETURN(const StoredMatrix stored, Read(module, rows, cols));
  const bool int8 = plan_.quantization == Quantization::kInt8;
  return PackFor(device_, stored.view, int8 ? Quantization::kInt8 : Quantization::kNone,
                 plan_.shared);
}

absl::StatusOr<kernels::Matrix> WeightLoader::F32Matrix(const std::string& name, int rows,
                                                        int cols) {
  ASSIGN_OR_RETURN(const StoredMatrix stored, weights_.Matrix(name, rows, cols));
  Count(stored.view);
  return device_.linear().Pack(Convert(stored.view, WeightFormat::kF32).view());
}

absl::StatusOr<const float*> WeightLoader::Vector(const std::string& name, int size, float scale) {
  ASSIGN_OR_RETURN(std::vector<float> values, weights_.Vector(name, size));
  for (float& value : values) value *= scale;
  bytes_ += sizeof(float) * size;
  ASSIGN_OR_RETURN(const auto copy, kernels::CopyToDevice<float>(device_, values));
  return copy.data();
}

absl::StatusOr<RmsNorm> WeightLoader::Norm(const std::string& module, int size, float epsilon) {
  ASSIGN_OR_RETURN(const float* weight, Vector(module + ".weight", size));
  return RmsNorm{weight, epsilon};
}

absl::StatusOr<kernels::Mlp> WeightLoader::Mlp(const std::string& module, int intermediate_size) {
  kernels::Mlp mlp;
  ASSIGN_OR_RETURN(mlp.gate, Matrix(module + ".gate_proj", intermediate_size, config_.hidden_size));
  ASSIGN_OR_RETURN(mlp.up, Matrix(module + ".up_proj", intermediate_size, config_.hidden_size));
  ASSIGN_OR_RETURN(mlp.down, Matrix(module + ".down_proj", config_.hidden_size, intermediate_size));
  RETURN_IF_ERROR(CheckOneFormat(mlp, module));
  return mlp;
}

const MoeTensors& WeightLoader::SpellingOf(const MoeConfig& config,
                                           const std::string& prefix) const {
  const auto found = std::ranges::find_if(config.tensors, [&](const MoeTensors& names) {
    return weights_.Has(TensorName(prefix, names.gate_proj, 0));
  });
  return found != config.tensors.end() ? *found : config.tensors.front();
}

absl::StatusOr<kernels::Mlp> WeightLoader::Expert(const ExpertSource& source, int expert,
                                                  uint64_t* checksum) {
  kernels::Mlp mlp;
  if (checksum != nullptr) *checksum = 0;
  for (const auto matrix : kMlpMatrices) {
    ASSIGN_OR_RETURN(const StoredMatrix stored, source.Read(weights_, expert, matrix));
    Count(stored.view);
    if (checksum != nullptr) *checksum = ChainChecksum(*checksum, stored.view);
    ASSIGN_OR_RETURN(mlp.*matrix, PackFor(device_, stored.view, plan_.quantization,
                                          plan_.share_experts ? plan_.shared : nullptr));
  }
  RETURN_IF_ERROR(CheckOneFormat(mlp, source.Describe(expert)));
  return mlp;
}

absl::StatusOr<const LayerExperts*> WeightLoader::Experts(ExpertSource source) {
  LayerExperts& layer =
      experts_.emplace_back(LayerExperts{static_cast<int>(experts_.size()), std::move(source)});
  for (const int expert : plan_.local_experts) {
    uint64_t* checksum = plan_.checksum_experts ? &layer.loaded_checksums.emplace_back() : nullptr;
    ASSIGN_OR_RETURN(layer.local.emplace_back(), Expert(layer.source, expert, checksum));
    if (layer.local.back().up.format != layer.local.front().up.format) {
      return Unimplemented("{} differs in dtype from the layer's first expert",
                           layer.source.Describe(expert));
    }
  }
  return &layer;
}

absl::Status ReloadExpert(Weights& weights, kernels::Device& device, Quantization quantization,
                          const ExpertSource& source, int expert, uint64_t checksum,
                          const kernels::Mlp& target) {
  uint64_t found = 0;
  for (const auto matrix : kMlpMatrices) {
    ASSIGN_OR_RETURN(const StoredMatrix stored, source.Read(weights, expert, matrix));
    found = ChainChecksum(found, stored.view);
    kernels::OwnedMatrix converted;
    const HostMatrix host = ForDevice(device, stored.view, converted);
    if (device.linear().PackedFormat(host.format, quantization) != (target.*matrix).format) {
      return Unimplemented("{} differs in dtype from the layer's other experts",
                           source.Describe(expert));
    }
    RETURN_IF_ERROR(device.linear().Repack(host, target.*matrix));
  }
  if (found == checksum) return absl::OkStatus();
  return DataLoss("{} has changed since it was loaded", source.Describe(expert));
}

}  // namespace tandem::engine
