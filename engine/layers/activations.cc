#include "engine/layers/activations.h"

namespace tandem::engine {

absl::StatusOr<Activations> Activations::Allocate(kernels::Device& device,
                                                  const ModelConfig& config, TensorView output,
                                                  Scratch scratch) {
  using kernels::AllocateTensor;
  const int tokens = output.rows;
  Activations made{.output = output, .scratch = scratch};
  ASSIGN_OR_RETURN(made.residual, AllocateTensor(device, tokens, config.hidden_size));
  ASSIGN_OR_RETURN(made.normed, AllocateTensor(device, tokens, config.hidden_size));
  for (const RopeConfig& rope : config.ropes) {
    ASSIGN_OR_RETURN(made.cos_sin_caches.emplace_back(),
                     AllocateTensor(device, tokens, rope.rotary_dim()));
  }
  if (const MoeConfig* moe = config.moe()) {
    const int top_k = moe->routing.top_k;
    made.topk.experts_per_group = moe->routing.experts_per_sum_group();
    ASSIGN_OR_RETURN(made.router_logits, AllocateTensor(device, tokens, moe->routing.num_experts));
    ASSIGN_OR_RETURN(made.topk.topk_ids, AllocateTensor<int32_t>(device, tokens, top_k));
    ASSIGN_OR_RETURN(made.topk.topk_weights, AllocateTensor(device, tokens, top_k));
    ASSIGN_OR_RETURN(made.topk.output_rows, AllocateTensor<int32_t>(device, tokens, top_k));
  }
  return made;
}

}  // namespace tandem::engine
