#pragma once

#include <memory>
#include <string>

#include "engine/layers/forward_context.h"
#include "engine/layers/task.h"
#include "engine/layers/weight_loader.h"

namespace tandem::engine {

// A layer's feed-forward network: a dense MLP, or a mixture of experts (MoE).
class Mlp {
 public:
  virtual ~Mlp() = default;

  // out += mlp(x). A rank runs it even with no tokens, since its experts serve the other ranks.
  //   x, out: [tokens, hidden_size]
  virtual Task Forward(const ForwardContext& context, TensorView x, TensorView out) const = 0;
};

// `prefix` is such as "model.layers.0.".
absl::StatusOr<std::unique_ptr<Mlp>> LoadMlp(WeightLoader& loader, const MlpConfig& config,
                                             const std::string& prefix);
absl::StatusOr<std::unique_ptr<Mlp>> LoadMlp(WeightLoader& loader, const MoeConfig& config,
                                             const std::string& prefix);

}  // namespace tandem::engine
