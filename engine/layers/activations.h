// The device memory that a forward pass works in. All layers share it.
#pragma once

#include <array>
#include <vector>

#include "engine/config/model_config.h"
#include "kernels/device.h"

namespace tandem::engine {

using kernels::TensorView;

// Memory for a layer's own intermediate tensors. Nothing in it outlasts a pause of the forward
// pass, so the micro-batches share it.
class Scratch {
 public:
  // How many values Split takes for each token.
  static constexpr int ColumnsFor(std::span<const int> widths) {
    int columns = 0;
    for (const int width : widths) columns += Aligned(width);
    return columns;
  }

  Scratch() = default;
  // `memory` is [max_tokens, columns].
  explicit Scratch(TensorView memory) : memory_(memory) {}

  // Returns contiguous tensors of [tokens, widths[i]]. Their addresses do not depend on `tokens`,
  // so that steps of different sizes can share a CUDA graph.
  template <size_t kCount>
  std::array<TensorView, kCount> Split(int tokens, const std::array<int, kCount>& widths) const {
    std::array<TensorView, kCount> tensors;
    float* next = memory_.data;
    for (size_t i = 0; i < kCount; ++i) {
      tensors[i] = {next, tokens, widths[i], widths[i]};
      next += static_cast<size_t>(memory_.rows) * Aligned(widths[i]);
    }
    return tensors;
  }

 private:
  // Keeps each tensor on a cache line's boundary.
  static constexpr int Aligned(int width) { return kernels::RoundUp(width, 16); }

  TensorView memory_;
};

// One micro-batch's tensors. Each has a row for each of the most tokens in a step.
struct Activations {
  // `output` and `scratch` belong to the caller, who shares them between micro-batches.
  static absl::StatusOr<Activations> Allocate(kernels::Device& device, const ModelConfig& config,
                                              TensorView output, Scratch scratch);

  TensorView residual;  // [tokens, hidden_size]
  TensorView normed;    // [tokens, hidden_size]: the input of attention or of the MLP
  TensorView output;    // [tokens, hidden_size]: the hidden states after the final norm
  // [tokens, rotary_dim] for each of ModelConfig::ropes.
  std::vector<TensorView> cos_sin_caches;
  TensorView router_logits;  // [tokens, num_experts]
  kernels::TopK topk;
  Scratch scratch;
};

}  // namespace tandem::engine
