// Qwen3's mixtures of experts, such as Qwen3-30B-A3B, Qwen3-235B-A22B and Qwen3-Coder. They have
// dense Qwen3's attention, a softmax router, and no shared expert.
#include "engine/config/read_layers.h"

namespace tandem::engine::qwen3_moe {
namespace {

MoeConfig ReadMoe(const ConfigReader& json, const ModelConfig& model) {
  MoeConfig moe{.intermediate_size =
                    ReadIntermediateSize(json, model, "moe_intermediate_size", 768)};
  kernels::RoutingConfig& routing = moe.routing;
  // Qwen's files have the first name, and transformers saves the second.
  routing.num_experts = json.Int("num_experts", 128, 1, kMaxExperts);
  routing.num_experts = json.Int("num_local_experts", routing.num_experts, 1, kMaxExperts);
  ReadTopK(json, 8, routing);
  routing.scoring = kernels::ScoringFunc::kSoftmax;
  routing.normalize = json.Bool("norm_topk_prob", false);
  // The first spelling has a tensor for each expert, as published.
  moe.tensors.push_back({.gate_proj = {"mlp.experts.gate_up_proj", 0, 2},
                         .up_proj = {"mlp.experts.gate_up_proj", 1, 2},
                         .down_proj = {"mlp.experts.down_proj"}});
  return moe;
}

}  // namespace

ModelConfig ReadConfig(const ConfigReader& json) {
  ModelConfig model = ReadDecoder(json, {.vocab_size = 151936,
                                         .hidden_size = 2048,
                                         .num_hidden_layers = 24,
                                         .max_position_embeddings = 32768});
  GqaConfig attention = ReadGqa(json, model, {.num_attention_heads = 32, .num_key_value_heads = 4});
  attention.qkv_bias = attention.o_bias = json.Bool("attention_bias", false);
  attention.qk_norm = true;
  // Unlike dense Qwen3, this family would use the window in all layers.
  RefuseSlidingWindow(json, model, /*sliding_layers=*/true);
  json.Ignore({"max_window_layers"});
  // Qwen3-Coder's file spells these out.
  json.SupportOnly("qkv_bias", "false");
  json.SupportOnly("use_qk_norm", "true");
  json.SupportOnly("shared_expert_intermediate_size", "0");

  const MlpConfig mlp{ReadIntermediateSize(json, model, "intermediate_size", 6144)};
  model.SetAllLayers(attention, mlp);
  PlaceQwenExperts(json, ReadMoe(json, model), model);
  return model;
}

}  // namespace tandem::engine::qwen3_moe
