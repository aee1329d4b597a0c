#include "tools/planner/families.h"

#include "engine/config/read_layers.h"

namespace tandem::planner {
namespace {

using engine::ConfigReader;
using engine::kMaxExperts;
using engine::kMaxLayers;
using engine::kMaxWidth;
using engine::ModelConfig;
using engine::MoeConfig;

// A default of 0 is out of bounds, and so makes a size required.
ModelConfig ReadDense(const ConfigReader& json) {
  ModelConfig model = engine::ReadDecoder(json, {0, 0, 0, /*max_position_embeddings=*/1});
  // These families' defaults for it differ.
  json.Require(json.Has("num_key_value_heads") || json.IsNull("num_key_value_heads"),
               "num_key_value_heads", "the planner needs it");
  const engine::GqaConfig attention = engine::ReadGqa(json, model, {0});
  const engine::MlpConfig mlp{engine::ReadIntermediateSize(json, model, "intermediate_size", 0)};
  for (engine::LayerConfig& layer : model.layers) {
    layer.attention = attention;
    layer.mlp = mlp;
  }
  return model;
}

MoeConfig ReadExperts(const ConfigReader& json, const ModelConfig& model, const char* count_key,
                      const char* width_key) {
  MoeConfig moe{.intermediate_size = engine::ReadIntermediateSize(json, model, width_key, 0)};
  // transformers saves the count under this name for all of them.
  const char* key = json.Has("num_local_experts") ? "num_local_experts" : count_key;
  moe.routing.num_experts = json.Int(key, 0, 1, kMaxExperts);
  engine::ReadTopK(json, 0, moe.routing);
  return moe;
}

ModelConfig ReadMixtral(const ConfigReader& json) {
  ModelConfig model = ReadDense(json);
  const MoeConfig moe = ReadExperts(json, model, "num_local_experts", "intermediate_size");
  for (engine::LayerConfig& layer : model.layers) layer.mlp = moe;
  return model;
}

ModelConfig ReadQwen2Moe(const ConfigReader& json) {
  ModelConfig model = ReadDense(json);
  MoeConfig moe = ReadExperts(json, model, "num_experts", "moe_intermediate_size");
  moe.shared_intermediate_size = json.Int("shared_expert_intermediate_size", -1, 0, kMaxWidth);
  engine::PlaceQwenExperts(json, moe, model);
  return model;
}

ModelConfig ReadGlm4Moe(const ConfigReader& json) {
  ModelConfig model = ReadDense(json);
  MoeConfig moe = ReadExperts(json, model, "n_routed_experts", "moe_intermediate_size");
  moe.routing.num_groups = json.Int("n_group", 1, 1, moe.routing.num_experts);
  moe.routing.topk_groups = json.Int("topk_group", 1, 1, moe.routing.num_groups);
  const int shared = json.Int("n_shared_experts", json.IsNull("n_shared_experts") ? 0 : 1, 0,
                              kMaxWidth / moe.intermediate_size);
  moe.shared_intermediate_size = shared * moe.intermediate_size;
  const int dense_layers = json.Int("first_k_dense_replace", 1, 0, kMaxLayers);
  for (int index = dense_layers; index < std::ssize(model.layers); ++index) {
    model.layers[index].mlp = moe;
  }
  const int mtp_layers = json.Int("num_mtp_layers", 0, 0, kMaxLayers);
  if (json.Int("num_nextn_predict_layers", mtp_layers, 0, kMaxLayers) > 0) {
    model.mtp = model.layers.back();
  }
  return model;
}

constexpr engine::Family kUnserved[] = {{"mistral", ReadDense},
                                        {"phi3", ReadDense},
                                        {"mixtral", ReadMixtral},
                                        {"qwen2_moe", ReadQwen2Moe},
                                        {"glm4_moe", ReadGlm4Moe}};

}  // namespace

std::span<const engine::Family> UnservedFamilies() { return kUnserved; }

}  // namespace tandem::planner
