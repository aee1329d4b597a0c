// IBM's Granite 3 mixtures of experts. They have Llama's attention, experts in every layer, and
// four constant multipliers:
//
//   x      = embedding_multiplier * embed(token)
//   x     += residual_multiplier * attention(norm(x)), whose scores are attention_multiplier * q·k
//   x     += residual_multiplier * moe(norm(x))
//   logits = lm_head(norm(x)) / logits_scaling
#include "engine/config/read_layers.h"

namespace tandem::engine::granitemoe {
namespace {

float ReadMultiplier(const ConfigReader& json, const char* key) {
  return static_cast<float>(json.Number(key, 1, 1e-6, 1e6));
}

MoeConfig ReadMoe(const ConfigReader& json, const ModelConfig& model) {
  MoeConfig moe{.intermediate_size = ReadIntermediateSize(json, model, "intermediate_size", 11008)};
  kernels::RoutingConfig& routing = moe.routing;
  routing.num_experts = json.Int("num_local_experts", 8, 1, kMaxExperts);
  ReadTopK(json, 2, routing);
  // Granite takes a softmax over the top k logits. That equals a softmax over all of them, with the
  // top k divided by their sum.
  routing.scoring = kernels::ScoringFunc::kSoftmax;
  routing.normalize = true;
  // The experts are stacked, with each one's gate above its up projection. The first spelling is
  // IBM's, and the second is that of transformers 5, which always saves scales under its own names.
  const std::string gate_up = "block_sparse_moe.experts.gate_up_proj";
  const std::string down = "block_sparse_moe.experts.down_proj";
  moe.tensors = {
      {.router = "block_sparse_moe.router.layer.weight",
       .gate_proj = {"block_sparse_moe.input_linear.weight", 0, 2, gate_up + "_scale_inv"},
       .up_proj = {"block_sparse_moe.input_linear.weight", 1, 2, gate_up + "_scale_inv"},
       .down_proj = {"block_sparse_moe.output_linear.weight", 0, 1, down + "_scale_inv"}},
      {.router = "block_sparse_moe.router.weight",
       .gate_proj = {gate_up, 0, 2},
       .up_proj = {gate_up, 1, 2},
       .down_proj = {down}}};
  return moe;
}

}  // namespace

ModelConfig ReadConfig(const ConfigReader& json) {
  ModelConfig model = ReadDecoder(json, {.vocab_size = 32000,
                                         .hidden_size = 4096,
                                         .num_hidden_layers = 32,
                                         .max_position_embeddings = 2048});
  model.embedding_scale = ReadMultiplier(json, "embedding_multiplier");
  model.logits_scale = 1 / ReadMultiplier(json, "logits_scaling");

  GqaConfig attention = ReadGqa(json, model, {.num_attention_heads = 32});
  attention.qkv_bias = attention.o_bias = json.Bool("attention_bias", false);
  attention.softmax_scale = ReadMultiplier(json, "attention_multiplier");
  json.SupportOnly("activation_function", R"("silu")");
  MoeConfig moe = ReadMoe(json, model);
  attention.output_scale = moe.routing.routed_scaling_factor =
      ReadMultiplier(json, "residual_multiplier");

  model.SetAllLayers(attention, moe);
  return model;
}

}  // namespace tandem::engine::granitemoe
