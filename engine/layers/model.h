// The target model's weights and its forward pass, written once for all devices and families.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/layers/decoder_layer.h"

namespace tandem::engine {

// Spans are in device memory.
class Model {
 public:
  // `on_layer` is called with each layer's index before the layer is loaded.
  static absl::StatusOr<Model> Load(WeightLoader& loader, const std::function<void(int)>& on_layer);

  // The most that a layer needs.
  int scratch_columns() const;

  // Fills the cos and sin caches for tokens at these positions.
  void SetPositions(const ForwardContext& context, std::span<const int32_t> positions) const;

  // out: [tokens, hidden_size]
  void Embed(kernels::Device& device, std::span<const int32_t> token_ids, TensorView out) const;

  // Runs all layers, and leaves the final hidden states of the rows in `output`.
  Task Forward(const ForwardContext& context, std::span<const int32_t> token_ids,
               OutputRows output) const;

  // It overwrites `hidden_states`.
  //   hidden_states: [tokens, hidden_size]
  //   logits:        [tokens, vocab_size]
  void ComputeLogits(kernels::Device& device, TensorView hidden_states, TensorView logits) const;

 private:
  struct Rope {
    const float* inv_freq;
    float mscale;
  };

  float embedding_scale_ = 1;
  float logits_scale_ = 1;
  std::vector<Rope> ropes_;
  kernels::Matrix embed_tokens_;
  std::vector<DecoderLayer> layers_;
  RmsNorm norm_;
  LinearWeights lm_head_;
};

}  // namespace tandem::engine
