// DeepSeek-V3, R1 and V3.1. The router takes sigmoid scores, adds a bias that counts for the choice
// alone, and ranks a group by its two best experts.
#include "engine/models/deepseek.h"

namespace tandem::engine::deepseek_v3 {

ModelConfig ReadV3Config(const ConfigReader& json, int default_mtp_layers) {
  ModelConfig model = ReadDecoder(json, {.vocab_size = 129280,
                                         .hidden_size = 7168,
                                         .num_hidden_layers = 61,
                                         .max_position_embeddings = 4096});
  const MlaConfig attention = ReadMla(json, model, /*default_heads=*/128);
  model.ropes[attention.rope].interleaved = json.Bool("rope_interleave", true);

  MoeConfig moe{.tensors = {{.router_bias = "mlp.gate.e_score_correction_bias"}}};
  kernels::RoutingConfig& routing = moe.routing;
  json.Choice("scoring_func", "sigmoid", {"sigmoid"});
  json.Choice("topk_method", "noaux_tc", {"noaux_tc"});
  routing.scoring = kernels::ScoringFunc::kSigmoid;
  routing.num_experts = json.Int("n_routed_experts", 256, 1, kMaxExperts);
  routing.num_experts = json.Int("num_local_experts", routing.num_experts, 1, kMaxExperts);
  deepseek_v2::ReadExpertGroups(json, 8, 4, routing);
  json.Support(routing.num_experts / routing.num_groups >= 2, "n_group",
               "a group needs two experts");
  ReadTopK(json, 8, routing);
  routing.normalize = json.Bool("norm_topk_prob", true);
  routing.routed_scaling_factor =
      static_cast<float>(json.Number("routed_scaling_factor", 2.5, 0, 1e6));

  deepseek_v2::ReadLayers(json,
                          {.intermediate_size = 18432,
                           .moe_intermediate_size = 2048,
                           .n_shared_experts = 1,
                           .first_k_dense_replace = 3,
                           .num_nextn_predict_layers = default_mtp_layers},
                          attention, moe, model);
  return model;
}

ModelConfig ReadConfig(const ConfigReader& json) {
  return ReadV3Config(json, /*default_mtp_layers=*/1);
}

}  // namespace tandem::engine::deepseek_v3
