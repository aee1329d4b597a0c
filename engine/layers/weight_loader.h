#pragma once

#include <deque>
#include <string>
#include <vector>

#include "engine/layers/expert_weights.h"
#include "engine/layers/layer_weights.h"

namespace tandem::engine {

struct LoadPlan {
  kernels::KvDtype kv_dtype = kernels::KvDtype::kBf16;
  kernels::Quantization quantization = kernels::Quantization::kAllowInt16;
  // The routed experts that this rank loads of each layer.
  std::vector<int> local_experts;
  // Where a machine's engines keep one copy of the matrices. Null for a copy of the engine's own.
  kernels::SharedArena* shared = nullptr;
  // The ranks of a unit hold different experts and overwrite them, so they share only the rest.
  bool share_experts = false;
  // For a unit that will read experts again, and must then find the same bytes.
  bool checksum_experts = false;
};

// Brings a checkpoint's tensors onto a device. A `module` is a tensor's name without ".weight", and
// a matrix has the shape [rows, cols], which is [N, K].
class WeightLoader {
 public:
  // It adds each MoE layer's experts to `experts`. The references must outlive the loader.
  WeightLoader(const ModelConfig& config, Weights& weights, kernels::Device& device, LoadPlan plan,
               std::deque<LayerExperts>& experts)
      : config_(config),
        weights_(weights),
        device_(device),
        plan_(std::move(plan)),
        experts_(experts) {}

  const ModelConfig& config() const { return config_; }
  kernels::Device& device() const { return device_; }
  const LoadPlan& plan() const { return plan_; }
  std::deque<LayerExperts>& experts() const { return experts_; }
  // The size of all weights so far.
  uint64_t bytes() const { return bytes_; }

  // Layers are loaded in order, and take their cache groups in the order of
  // ModelConfig::CacheGroups.
  KvCacheGroup NextCacheGroup(const AttentionConfig& attention) {
    return {cache_groups_++, KvFormatOf(attention, plan_.kv_dtype)};
  }

  // The two halves of Matrix, for a caller that cuts the matrix up in between.
  absl::StatusOr<StoredMatrix> Read(const std::string& module, int rows, int cols);
  absl::StatusOr<kernels::Matrix> Pack(const kernels::HostMatrix& matrix);

  absl::StatusOr<kernels::Matrix> Matrix(const std::string& module, int rows, int cols);
  absl::StatusOr<LinearWeights> Linear(const std::string& module, int rows, int cols,
                                       bool bias = false);
  absl::StatusOr<kernels::Matrix> Embedding(const std::string& module, int rows, int cols);
  // Converts the tensor `name` to F32, so that its GEMM does not round its input.
  absl::StatusOr<kernels::Matrix> F32Matrix(const std::string& name, int rows, int cols);
  // The tensor `name`, times `scale`.
  absl::StatusOr<const float*> Vector(const std::string& name, int size, float scale = 1);
  absl::StatusOr<RmsNorm> Norm(const std::string& module, int size, float epsilon);
  // A norm of the residual stream.
  absl::StatusOr<RmsNorm> Norm(const std::string& module) {
    return Norm(module, config_.hidden_size, config_.rms_norm_eps);
  }
  absl::StatusOr<kernels::Mlp> Mlp(const std::string& module, int intermediate_size);

  // The first of the family's spellings whose experts the checkpoint has, or else the first.
  const MoeTensors& SpellingOf(const MoeConfig& config, const std::string& prefix) const;
  // If `checksum` is given, it gets a hash of the expert as the checkpoint stores it.
  absl::StatusOr<kernels::Mlp> Expert(const ExpertSource& source, int expert,
                                      uint64_t* checksum = nullptr);
  // Loads this rank's experts of a layer.
  absl::StatusOr<const LayerExperts*> Experts(ExpertSource source);

 private:
  void Count(const kernels::HostMatrix& matrix);

  const ModelConfig& config_;
  Weights& weights_;
  kernels::Device& device_;
  const LoadPlan plan_;
  std::deque<LayerExperts>& experts_;
  int cache_groups_ = 0;
  uint64_t bytes_ = 0;
};

// Overwrites `target`, which no step may be using, with another of the layer's experts. It may run
// on another thread while the device works. It returns DataLoss unless the expert has the
// `checksum` that WeightLoader::Expert gave it. After an error, `target` must not be used.
absl::Status ReloadExpert(Weights& weights, kernels::Device& device,
                          kernels::Quantization quantization, const ExpertSource& source,
                          int expert, uint64_t checksum, const kernels::Mlp& target);

}  // namespace tandem::engine
