// A model's dimensions, and the parameter counts, KV bytes and FLOPs that follow from them alone.
// Norms and biases are too small to count.
#pragma once

#include "engine/config/model_config.h"

namespace tandem::engine {

// The size of one or more linear layers that every token passes through.
struct Linears {
  // The sum of K * N over the layers.
  double weights = 0;
  // The sum of K + N over the layers: the values that one token reads and writes.
  double activations = 0;
};

// The sums over a model's cache groups, in one KV dtype.
struct CacheSize {
  // The paged groups' bytes for one token, as a mean over the layers. With FP8 it includes scales.
  double token_layer_bytes = 0;
  // The state groups' bytes for one sequence, in all layers.
  double sequence_bytes = 0;
};

struct ModelShape {
  // Its weights take one byte each if the checkpoint is FP8, and otherwise two.
  static ModelShape Of(const ModelConfig& config);

  int vocab_size = 0;
  int hidden_size = 0;
  int layers = 0;
  int max_positions = 0;
  bool tied_embeddings = false;
  // True if the checkpoint has an MTP layer in addition to `layers`.
  bool mtp = false;
  // Bytes per weight. With 1 (FP8 or int8), the embedding and the LM head stay in BF16.
  int weight_bytes = 2;
  CacheSize bf16_cache;
  CacheSize fp8_cache;

  int heads = 0;
  // MLA counts as one KV head.
  int kv_heads = 0;
  // Dimensions of one head. With MLA, a key has `qk_nope_dim + rope_dim` values. With GQA,
  // `rope_dim` is 0 and `qk_nope_dim` is the whole head.
  int qk_nope_dim = 0;
  int v_dim = 0;
  // These three are 0 for GQA. `q_lora_rank` is also 0 for MLA without a low-rank query.
  int kv_lora_rank = 0;
  int rope_dim = 0;
  int q_lora_rank = 0;

  // The width of the dense MLP.
  int intermediate_size = 0;
  // The number of layers that have an MoE instead of the dense MLP.
  int moe_layers = 0;
  int experts = 0;
  int top_k = 0;
  // Group-limited routing picks a token's experts from `topk_groups` of the `expert_groups`.
  int expert_groups = 1;
  int topk_groups = 1;
  int moe_intermediate_size = 0;
  // The width of all shared experts together.
  int shared_intermediate_size = 0;

  // The projections of one attention layer, and those of one gated MLP.
  Linears Attention() const;
  Linears Mlp(int width) const;
  // The parts of one MoE layer that every rank holds.
  Linears RouterAndSharedExperts() const;

  kernels::RoutingConfig routing() const { return {experts, top_k, expert_groups, topk_groups}; }

  double LmHeadWeights() const { return 1.0 * vocab_size * hidden_size; }
  int LmHeadWeightBytes() const { return weight_bytes == 1 ? 2 : weight_bytes; }

  // Leaves out the MTP layer, as published parameter counts do.
  double Parameters() const;
  const CacheSize& Cache(bool fp8) const { return fp8 ? fp8_cache : bf16_cache; }
  double KvBytes(bool fp8) const { return Cache(fp8).token_layer_bytes; }
  // The FLOPs in one layer for one query token attending to one context token. MLA uses its
  // expanded form in prefill and its absorbed form in decode.
  double AttentionFlops(bool prefill) const;
  // The FLOPs in one layer for kv_b_proj, which expands one token's latent into keys and values.
  double KvExpansionFlops() const;
};

}  // namespace tandem::engine
