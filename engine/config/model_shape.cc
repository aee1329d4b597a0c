#include "engine/config/model_shape.h"

namespace tandem::engine {
namespace {

Linears Linear(double k, double n) { return {k * n, k * n > 0 ? k + n : 0}; }

Linears operator+(const Linears& a, const Linears& b) {
  return {a.weights + b.weights, a.activations + b.activations};
}

void SetAttention(const GqaConfig& gqa, ModelShape& shape) {
  shape.heads = gqa.num_heads;
  shape.kv_heads = gqa.num_kv_heads;
  shape.qk_nope_dim = shape.v_dim = gqa.head_dim;
}

void SetAttention(const MlaConfig& mla, ModelShape& shape) {
  shape.heads = mla.num_heads;
  shape.kv_heads = 1;
  shape.qk_nope_dim = mla.qk_nope_head_dim;
  shape.v_dim = mla.v_head_dim;
  shape.kv_lora_rank = mla.kv_lora_rank;
  shape.rope_dim = mla.qk_rope_head_dim;
  shape.q_lora_rank = mla.q_lora_rank;
}

void SetMlp(const MlpConfig& mlp, ModelShape& shape) {
  shape.intermediate_size = mlp.intermediate_size;
}

void SetMlp(const MoeConfig& moe, ModelShape& shape) {
  ++shape.moe_layers;
  shape.experts = moe.routing.num_experts;
  shape.top_k = moe.routing.top_k;
  shape.expert_groups = moe.routing.num_groups;
  shape.topk_groups = moe.routing.topk_groups;
  shape.moe_intermediate_size = moe.intermediate_size;
  shape.shared_intermediate_size = moe.shared_intermediate_size;
}

CacheSize CacheSizeOf(const ModelConfig& model, kernels::KvDtype dtype) {
  const CacheLayout layout(model.CacheGroups(dtype, /*with_mtp=*/false));
  const double rows = 1.0 * kPageTokens * static_cast<double>(model.layers.size());
  return {static_cast<double>(layout.page_bytes()) / rows,
          static_cast<double>(layout.state_bytes())};
}

}  // namespace

ModelShape ModelShape::Of(const ModelConfig& config) {
  ModelShape shape{.vocab_size = config.vocab_size,
                   .hidden_size = config.hidden_size,
                   .layers = static_cast<int>(config.layers.size()),
                   .max_positions = config.max_positions,
                   .tied_embeddings = config.tie_word_embeddings,
                   .mtp = config.mtp.has_value(),
                   .weight_bytes = config.fp8 ? 1 : 2,
                   .bf16_cache = CacheSizeOf(config, kernels::KvDtype::kBf16),
                   .fp8_cache = CacheSizeOf(config, kernels::KvDtype::kFp8)};
  for (const LayerConfig& layer : config.layers) {
    std::visit([&](const auto& kind) { SetAttention(kind, shape); }, layer.attention);
    std::visit([&](const auto& kind) { SetMlp(kind, shape); }, layer.mlp);
  }
  return shape;
}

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

}  // namespace tandem::engine
