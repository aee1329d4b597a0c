#pragma once

#include <memory>
#include <string>

#include "engine/layers/forward_context.h"
#include "engine/layers/weight_loader.h"

namespace tandem::engine {

// A layer's self-attention, with its projections and its cache groups.
class Attention {
 public:
  virtual ~Attention() = default;

  // How many values of Activations::scratch it needs for each token.
  virtual int scratch_columns() const = 0;

  // out += attention(x), over the cached tokens and these, whose KV it writes.
  //   x, out: [tokens, hidden_size], where tokens may be 0
  virtual void Forward(const ForwardContext& context, TensorView x, TensorView out) const = 0;

  // Only writes the KV, for tokens whose output nobody needs.
  virtual void WriteKv(const ForwardContext& context, TensorView x) const = 0;
};

// `prefix` is such as "model.layers.0.self_attn.".
absl::StatusOr<std::unique_ptr<Attention>> LoadAttention(WeightLoader& loader,
                                                         const GqaConfig& config,
                                                         const std::string& prefix);
absl::StatusOr<std::unique_ptr<Attention>> LoadAttention(WeightLoader& loader,
                                                         const MlaConfig& config,
                                                         const std::string& prefix);

}  // namespace tandem::engine
