#pragma once

#include <memory>

#include "engine/layers/attention.h"
#include "engine/layers/mlp.h"

namespace tandem::engine {

// The tokens of which a layer's output is needed, where that is not all of them.
struct OutputRows {
  // In device memory. They ascend.
  std::span<const int32_t> indices;
  // [indices.size(), hidden_size]: it gets their output.
  TensorView out;
  // False if no rank of the unit needs any. The MLP and its all-to-alls are then left out.
  bool any = true;
};

// One pre-norm transformer block.
class DecoderLayer {
 public:
  static absl::StatusOr<DecoderLayer> Load(WeightLoader& loader, const LayerConfig& config);

  int scratch_columns() const { return self_attn_->scratch_columns(); }

  // Updates the residual stream in place, or with `output` only computes those rows of it.
  //   hidden_states: [tokens, hidden_size]
  Task Forward(const ForwardContext& context, TensorView hidden_states,
               const OutputRows* output = nullptr) const;

  // Only writes the tokens' KV.
  void WriteKv(const ForwardContext& context, TensorView hidden_states) const;

 private:
  RmsNorm input_layernorm_;
  std::unique_ptr<Attention> self_attn_;
  RmsNorm post_attention_layernorm_;
  std::unique_ptr<Mlp> mlp_;
};

}  // namespace tandem::engine
