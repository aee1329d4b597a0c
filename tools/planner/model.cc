#include "tools/planner/model.h"

namespace tandem::planner {
namespace {

Linears Linear(double k, double n) { return {k * n, k * n > 0 ? k + n : 0}; }

Linears operator+(const Linears& a, const Linears& b) {
  return {a.weights + b.weights, a.activations + b.activations};
}

}  // namespace

Linears ModelShape::Attention() const {
  const double queries = 1.0 * heads * (qk_nope_dim + rope_dim);
  const Linears output = Linear(1.0 * heads * v_dim, hidden_size);
  if (kv_lora_rank == 0) {
    return Linear(hidden_size, queries + 1.0 * kv_heads * (qk_nope_dim + v_dim)) + output;
  }
  return Linear(hidden_size, (q_lora_rank > 0 ? q_lora_rank : queries) + kv_lora_rank + rope_dim) +
         Linear(q_lora_rank, queries) + Linear(kv_lora_rank, 1.0 * heads * (qk_nope_dim + v_dim)) +
         output;
}

Linears ModelShape::Mlp(int width) const {
  return Linear(hidden_size, 2.0 * width) + Linear(width, hidden_size);
}

Linears ModelShape::RouterAndSharedExperts() const {
  return Linear(hidden_size, experts) + Mlp(shared_intermediate_size);
}

double ModelShape::Parameters() const {
  return (tied_embeddings ? 1 : 2) * LmHeadWeights() + layers * Attention().weights +
         (layers - moe_layers) * Mlp(intermediate_size).weights +
         moe_layers *
             (RouterAndSharedExperts().weights + experts * Mlp(moe_intermediate_size).weights);
}

double ModelShape::AttentionFlops(bool prefill) const {
  const bool absorbed = kv_lora_rank > 0 && !prefill;
  return 2.0 * heads * (rope_dim + (absorbed ? 2 * kv_lora_rank : qk_nope_dim + v_dim));
}

double ModelShape::KvExpansionFlops() const {
  return 2.0 * kv_lora_rank * heads * (qk_nope_dim + v_dim);
}

}  // namespace tandem::planner
