#include "engine/config/fingerprint_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <tuple>

namespace tandem::engine {
namespace {

std::string TextOf(const RopeConfig& rope) {
  return fmt::format("{}", std::tie(rope.inv_freq, rope.mscale, rope.interleaved));
}

std::string TextOf(const GqaConfig& c) {
  return fmt::format(
      "gqa {}", std::tie(c.num_heads, c.num_kv_heads, c.head_dim, c.qkv_bias, c.o_bias, c.qk_norm,
                         c.rope, c.softmax_scale, c.output_scale));
}

std::string TextOf(const MlaConfig& c) {
  return fmt::format("mla {}",
                     std::tie(c.num_heads, c.q_lora_rank, c.kv_lora_rank, c.qk_nope_head_dim,
                              c.qk_rope_head_dim, c.v_head_dim, c.rope, c.softmax_scale));
}

std::string TextOf(const MlpConfig& c) { return fmt::format("mlp {}", c.intermediate_size); }

auto SizesAndRouting(const MoeConfig& c) {
  const kernels::RoutingConfig& routing = c.routing;
  return std::tuple(c.intermediate_size, c.shared_intermediate_size, routing.num_experts,
                    routing.top_k, routing.num_groups, routing.topk_groups,
                    routing.scoring == kernels::ScoringFunc::kSigmoid, routing.normalize,
                    routing.routed_scaling_factor);
}

std::string TextOf(const MoeConfig& c) { return fmt::format("moe {}", SizesAndRouting(c)); }

}  // namespace

std::string FingerprintText(const ModelConfig& model) {
  std::string text =
      fmt::format("{}", std::tie(model.vocab_size, model.hidden_size, model.rms_norm_eps,
                                 model.tie_word_embeddings, model.embedding_scale,
                                 model.logits_scale, model.fp8));
  const auto append = [&](const auto& part) { text += " " + TextOf(part); };
  for (const RopeConfig& rope : model.ropes) append(rope);
  for (const LayerConfig& layer : model.layers) {
    std::visit(append, layer.attention);
    std::visit(append, layer.mlp);
  }
  return text;
}

std::string UniformFingerprintText(const ModelConfig& model, const MlpConfig& mlp,
                                   const MoeConfig* moe, int first_moe_layer) {
  const AttentionConfig& attention = model.layers.front().attention;
  const bool is_gqa = std::holds_alternative<GqaConfig>(attention);
  const GqaConfig gqa = is_gqa ? std::get<GqaConfig>(attention) : GqaConfig();
  const MlaConfig mla = is_gqa ? MlaConfig() : std::get<MlaConfig>(attention);
  const MoeConfig no_moe{.routing = {.num_groups = 1,
                                     .topk_groups = 1,
                                     .scoring = kernels::ScoringFunc::kSigmoid,
                                     .normalize = true,
                                     .routed_scaling_factor = 1}};
  return fmt::format(
      "{} {} {} {} {}",
      std::tuple(model.vocab_size, model.hidden_size, model.layers.size(),
                 is_gqa ? gqa.num_heads : mla.num_heads, mlp.intermediate_size, model.rms_norm_eps,
                 is_gqa ? gqa.softmax_scale : mla.softmax_scale, model.tie_word_embeddings,
                 model.fp8),
      TextOf(model.ropes.front()),
      std::tie(gqa.num_kv_heads, gqa.head_dim, gqa.qkv_bias, gqa.o_bias, gqa.qk_norm),
      std::tie(mla.q_lora_rank, mla.qk_nope_head_dim, mla.v_head_dim),
      std::tuple_cat(std::tuple(first_moe_layer), SizesAndRouting(moe != nullptr ? *moe : no_moe)));
}

}  // namespace tandem::engine
