// A model as data: a list of layer descriptions, which a family in engine/models/ makes of
// config.json. The engine, the router and the planner all work from it. Sizes have the names that
// transformers gives them.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/cache_group.h"
#include "kernels/kv_format.h"
#include "kernels/routing.h"

namespace tandem::engine {

// Rotary position embedding (RoPE), with the model's scaling already applied.
struct RopeConfig {
  // Radians per position, for each pair of rotated channels.
  std::vector<float> inv_freq;
  // Multiplies the cosines and sines. YaRN calls it mscale.
  float mscale = 1;
  // Whether channel 2i pairs with 2i + 1 (GPT-J). Otherwise i pairs with i + inv_freq.size()
  // (NeoX).
  bool interleaved = false;

  int rotary_dim() const { return 2 * static_cast<int>(inv_freq.size()); }
};

// Grouped-query attention (GQA).
struct GqaConfig {
  int num_heads = 0;
  int num_kv_heads = 0;
  int head_dim = 0;
  bool qkv_bias = false;
  bool o_bias = false;
  // Whether each head's query and key go through an RMSNorm before RoPE.
  bool qk_norm = false;
  // An index into ModelConfig::ropes.
  int rope = 0;
  float softmax_scale = 0;
  // Multiplies the output before it is added to the residual stream.
  float output_scale = 1;
};

// Multi-head latent attention (MLA), from DeepSeek-V2.
struct MlaConfig {
  int num_heads = 0;
  // 0 if the queries come from one matrix.
  int q_lora_rank = 0;
  int kv_lora_rank = 0;
  int qk_nope_head_dim = 0;
  int qk_rope_head_dim = 0;
  int v_head_dim = 0;
  // An index into ModelConfig::ropes.
  int rope = 0;
  float softmax_scale = 0;
};

// A dense gated MLP (SwiGLU).
struct MlpConfig {
  int intermediate_size = 0;
};

// Where a checkpoint keeps one of the three matrices of a layer's routed experts.
struct ExpertTensor {
  // With "{}" for the expert's number, each expert has a tensor of its own. Otherwise all are
  // stacked in one, as [experts, parts * rows, columns], and this matrix is part `part` of those.
  std::string name;
  int part = 0;
  int parts = 1;
  // Another name that the tensor of its scales may have, besides `name` + "_scale_inv".
  std::string scales;
};

// The tensors of an MoE layer. Names follow the layer's own, such as "model.layers.3.".
struct MoeTensors {
  std::string router = "mlp.gate.weight";
  ExpertTensor gate_proj = {"mlp.experts.{}.gate_proj.weight"};
  ExpertTensor up_proj = {"mlp.experts.{}.up_proj.weight"};
  ExpertTensor down_proj = {"mlp.experts.{}.down_proj.weight"};
  // A bias on the scores that counts only for the choice of experts. Empty if there is none.
  std::string router_bias;
  std::string shared_experts = "mlp.shared_experts";
};

// A mixture of experts (MoE).
struct MoeConfig {
  kernels::RoutingConfig routing;
  int intermediate_size = 0;
  // The sum over all shared experts. It may be 0.
  int shared_intermediate_size = 0;
  // The spellings that the family's checkpoints have. The first whose experts are there is read.
  std::vector<MoeTensors> tensors = {{}};
};

using AttentionConfig = std::variant<GqaConfig, MlaConfig>;

using FeedForwardConfig = std::variant<MlpConfig, MoeConfig>;

struct LayerConfig {
  // Its tensors' names begin with this, such as "model.layers.3.".
  std::string prefix;
  AttentionConfig attention;
  FeedForwardConfig mlp;

  // Null for a dense layer.
  const MoeConfig* moe() const { return std::get_if<MoeConfig>(&mlp); }
};

struct ModelConfig {
  std::string model_type;
  int vocab_size = 0;
  int hidden_size = 0;
  int max_positions = 0;
  float rms_norm_eps = 0;
  bool tie_word_embeddings = false;
  // Embeddings and logits are multiplied by these.
  float embedding_scale = 1;
  float logits_scale = 1;
  // Whether the checkpoint says that its projections are FP8 with block scales.
  bool fp8 = false;
  std::vector<RopeConfig> ropes;
  std::vector<LayerConfig> layers;
  // The decoder layer of the multi-token prediction (MTP) module, if config.json announces one.
  std::optional<LayerConfig> mtp;
  // All of the above that can change a result, as text for the model's fingerprint.
  std::string fingerprint_text;

  // Gives every layer this attention and this MLP.
  void SetAllLayers(const AttentionConfig& attention, const FeedForwardConfig& mlp);

  // The first layer's that has experts, or null. All MoE layers have as many experts, and choose as
  // many of them for a token.
  const MoeConfig* moe() const;
  // The KV dtype that "auto" stands for.
  kernels::KvDtype DefaultKvDtype() const;
  // What the layers cache, in the order in which a step writes it.
  std::vector<CacheGroup> CacheGroups(kernels::KvDtype dtype, bool with_mtp) const;
};

// What is inside the pages of a layer with this attention.
kernels::KvFormat KvFormatOf(const AttentionConfig& attention, kernels::KvDtype dtype);

}  // namespace tandem::engine
