#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "engine/config/read_layers.h"
#include "tools/planner/families.h"
#include "tools/planner/inputs.h"

namespace tandem::planner {
namespace {

void SetAttention(const engine::GqaConfig& gqa, ModelShape& shape) {
  shape.heads = gqa.num_heads;
  shape.kv_heads = gqa.num_kv_heads;
  shape.qk_nope_dim = shape.v_dim = gqa.head_dim;
}

void SetAttention(const engine::MlaConfig& mla, ModelShape& shape) {
  shape.heads = mla.num_heads;
  shape.kv_heads = 1;
  shape.qk_nope_dim = mla.qk_nope_head_dim;
  shape.v_dim = mla.v_head_dim;
  shape.kv_lora_rank = mla.kv_lora_rank;
  shape.rope_dim = mla.qk_rope_head_dim;
  shape.q_lora_rank = mla.q_lora_rank;
}

void SetMlp(const engine::MlpConfig& mlp, ModelShape& shape) {
  shape.intermediate_size = mlp.intermediate_size;
}

void SetMlp(const engine::MoeConfig& moe, ModelShape& shape) {
  ++shape.moe_layers;
  shape.experts = moe.routing.num_experts;
  shape.top_k = moe.routing.top_k;
  shape.expert_groups = moe.routing.num_groups;
  shape.topk_groups = moe.routing.topk_groups;
  shape.moe_intermediate_size = moe.intermediate_size;
  shape.shared_intermediate_size = moe.shared_intermediate_size;
}

CacheSize CacheSizeOf(const engine::ModelConfig& model, kernels::KvDtype dtype) {
  const CacheLayout layout(model.CacheGroups(dtype, /*with_mtp=*/false));
  const double rows = 1.0 * kPageTokens * static_cast<double>(model.layers.size());
  return {static_cast<double>(layout.page_bytes()) / rows,
          static_cast<double>(layout.state_bytes())};
}

ModelShape ShapeOf(const engine::ModelConfig& model) {
  ModelShape shape{.vocab_size = model.vocab_size,
                   .hidden_size = model.hidden_size,
                   .layers = static_cast<int>(model.layers.size()),
                   .tied_embeddings = model.tie_word_embeddings,
                   .mtp = model.mtp.has_value(),
                   .bf16_cache = CacheSizeOf(model, kernels::KvDtype::kBf16),
                   .fp8_cache = CacheSizeOf(model, kernels::KvDtype::kFp8)};
  for (const engine::LayerConfig& layer : model.layers) {
    std::visit([&](const auto& kind) { SetAttention(kind, shape); }, layer.attention);
    std::visit([&](const auto& kind) { SetMlp(kind, shape); }, layer.mlp);
  }
  return shape;
}

int ReadWeightBytes(const engine::ConfigReader& json, const std::string& weights) {
  if (weights != "stored") return weights == "bf16" ? 2 : 1;
  if (const auto quantization = json.Section("quantization_config"); !quantization.empty()) {
    quantization.Choice("quant_method", "", {"fp8"});
    return 1;
  }
  const std::string dtype = json.Choice(json.Has("dtype") ? "dtype" : "torch_dtype", "bfloat16",
                                        {"bfloat16", "float16", "float32"});
  return dtype == "float32" ? 4 : 2;
}

}  // namespace

absl::StatusOr<ModelShape> ReadModel(const std::filesystem::path& config,
                                     const std::string& weights, Notes& notes) {
  ASSIGN_OR_RETURN(const nlohmann::json object, ReadJsonObject(config));
  std::vector<engine::Family> families(engine::Families().begin(), engine::Families().end());
  std::ranges::copy(UnservedFamilies(), std::back_inserter(families));
  // A setting that the engine does not implement changes no size, so only validity() counts.
  const engine::ConfigReader family_json(object);
  const engine::ModelConfig model = engine::ReadModelConfig(family_json, families);
  RETURN_IF_ERROR(Annotate(family_json.validity(), config.string()));

  const engine::ConfigReader json(object);
  // With a family's defaults in their place, the plan would silently be for another model.
  for (const char* key : {"vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads",
                          "intermediate_size"}) {
    json.Int(key, 0, 1, engine::kMaxWidth);
  }
  ModelShape shape = ShapeOf(model);
  shape.max_positions = json.Has("max_position_embeddings") ? model.max_positions : 0;
  shape.weight_bytes = ReadWeightBytes(json, weights);
  if (std::ranges::count(UnservedFamilies(), model.model_type, &engine::Family::model_type) > 0) {
    notes.push_back(fmt::format("tandem does not serve the architecture {}.", model.model_type));
  }
  if (json.Has("sliding_window") && json.Bool("use_sliding_window", true)) {
    notes.emplace_back("The sliding window is ignored: every layer attends to the whole context.");
  }
  RETURN_IF_ERROR(Annotate(json.status(), config.string()));
  return shape;
}

}  // namespace tandem::planner
