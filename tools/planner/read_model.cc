#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "engine/config/read_layers.h"
#include "tools/planner/families.h"
#include "tools/planner/inputs.h"

namespace tandem::planner {
namespace {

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
  ModelShape shape = ModelShape::Of(model);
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
