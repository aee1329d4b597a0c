// What DeepSeek-V2, DeepSeek-V3 and Kimi-K2 share: MLA, a few dense layers, and then DeepSeekMoE,
// which has routed and shared experts.
#pragma once

#include "engine/config/read_layers.h"

namespace tandem::engine::deepseek_v2 {

struct LayerDefaults {
  int intermediate_size;
  int moe_intermediate_size;
  int n_shared_experts;
  int first_k_dense_replace;
  int num_nextn_predict_layers;
};

// Reads `n_group` and `topk_group`, once `routing.num_experts` is set.
void ReadExpertGroups(const ConfigReader& json, int default_groups, int default_top_groups,
                      kernels::RoutingConfig& routing);

// Describes the model's layers, its MTP layer included. `moe` has its router already.
void ReadLayers(const ConfigReader& json, const LayerDefaults& defaults, const MlaConfig& attention,
                MoeConfig moe, ModelConfig& model);

}  // namespace tandem::engine::deepseek_v2

namespace tandem::engine::deepseek_v3 {

ModelConfig ReadV3Config(const ConfigReader& json, int default_mtp_layers);

}  // namespace tandem::engine::deepseek_v3
