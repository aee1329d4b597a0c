// DeepSeek-V2 and V2-Lite. The router takes a softmax, and ranks a group by its best expert.
#include <algorithm>

#include "engine/models/deepseek.h"

namespace tandem::engine::deepseek_v2 {

void ReadExpertGroups(const ConfigReader& json, int default_groups, int default_top_groups,
                      kernels::RoutingConfig& routing) {
  routing.num_groups = json.Int("n_group", default_groups, 1, routing.num_experts);
  json.Require(routing.num_experts % routing.num_groups == 0, "n_group",
               "it must divide n_routed_experts");
  routing.topk_groups = json.Int("topk_group", default_top_groups, 1, routing.num_groups);
}

void ReadLayers(const ConfigReader& json, const LayerDefaults& defaults, const MlaConfig& attention,
                MoeConfig moe, ModelConfig& model) {
  const MlpConfig mlp{
      ReadIntermediateSize(json, model, "intermediate_size", defaults.intermediate_size)};
  moe.intermediate_size =
      ReadIntermediateSize(json, model, "moe_intermediate_size", defaults.moe_intermediate_size);
  // The shared experts are one MLP, whose gate and up matrices must have fewer than 2^31 values.
  const int max_shared =
      std::min(kMaxWidth, (1 << 30) / model.hidden_size - 1) / moe.intermediate_size;
  if (!json.IsNull("n_shared_experts")) {
    moe.shared_intermediate_size =
        moe.intermediate_size *
        json.Int("n_shared_experts", defaults.n_shared_experts, 0, max_shared);
  }
  json.Require(json.Int("moe_layer_freq", 1, 0, kMaxLayers) == 1, "moe_layer_freq",
               "tandem supports only 1");
  const int first_moe_layer =
      json.Int("first_k_dense_replace", defaults.first_k_dense_replace, 0, kMaxLayers);

  const auto describe = [&](int index) {
    LayerConfig layer{LayerPrefix(index), attention, mlp};
    if (index >= first_moe_layer) layer.mlp = moe;
    return layer;
  };
  const int layers = static_cast<int>(model.layers.size());
  for (int index = 0; index < layers; ++index) model.layers[index] = describe(index);
  // DeepSeek's files have the second name, and transformers knows the first.
  const int mtp_layers =
      json.Int("num_mtp_layers", defaults.num_nextn_predict_layers, 0, kMaxLayers);
  if (json.Int("num_nextn_predict_layers", mtp_layers, 0, kMaxLayers) > 0) {
    model.mtp = describe(layers);
  }
  model.fingerprint_text = UniformFingerprintText(model, mlp, &moe, first_moe_layer);
}

ModelConfig ReadConfig(const ConfigReader& json) {
  ModelConfig model = ReadDecoder(json, {.vocab_size = 102400,
                                         .hidden_size = 4096,
                                         .num_hidden_layers = 32,
                                         .max_position_embeddings = 2048});
  const MlaConfig attention = ReadMla(json, model, /*default_heads=*/32);
  model.ropes[attention.rope].interleaved = true;

  MoeConfig moe;
  kernels::RoutingConfig& routing = moe.routing;
  json.Choice("scoring_func", "softmax", {"softmax"});
  routing.scoring = kernels::ScoringFunc::kSoftmax;
  routing.num_experts = json.Int("n_routed_experts", 64, 1, kMaxExperts);
  if (json.Choice("topk_method", "greedy", {"greedy", "group_limited_greedy"}) == "greedy") {
    json.Ignore({"n_group", "topk_group"});
  } else {
    ReadExpertGroups(json, 0, 0, routing);
  }
  ReadTopK(json, 0, routing);
  routing.normalize = json.Bool("norm_topk_prob", false);
  // DeepSeek's code for V2 obeys it and transformers' does not. No published V2 model sets it.
  json.Support(!routing.normalize, "norm_topk_prob", "deepseek_v2 is supported only without");
  routing.routed_scaling_factor =
      static_cast<float>(json.Number("routed_scaling_factor", 1, 0, 1e6));

  ReadLayers(json,
             {.intermediate_size = 11008,
              .moe_intermediate_size = 1407,
              .n_shared_experts = 2,
              .first_k_dense_replace = 0,
              .num_nextn_predict_layers = 0},
             attention, moe, model);
  return model;
}

}  // namespace tandem::engine::deepseek_v2
