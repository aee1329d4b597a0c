#include "engine/config/families.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "engine/config/inert_keys.h"
#include "engine/config/read_layers.h"

namespace tandem::engine {

// families.inc has a line TANDEM_FAMILY(name) for each file of engine/models/.
#define TANDEM_FAMILY(name)                         \
  namespace name {                                  \
  ModelConfig ReadConfig(const ConfigReader& json); \
  }
#include "families.inc"
#undef TANDEM_FAMILY

std::span<const Family> Families() {
  static constexpr Family kFamilies[] = {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is a namespace.
#define TANDEM_FAMILY(name) {#name, name::ReadConfig},
#include "families.inc"
#undef TANDEM_FAMILY
  };
  return kFamilies;
}

ModelConfig ReadModelConfig(const ConfigReader& json, std::span<const Family> families) {
  json.Support(!json.Has("index_topk"), "index_topk",
               "tandem does not support DeepSeek-V3.2's sparse attention");
  std::vector<std::string_view> names(families.size());
  std::ranges::transform(families, names.begin(), &Family::model_type);
  const std::string model_type = json.Choice("model_type", "", names);
  json.Require(json.String("model_type") == model_type, "model_type",
               fmt::format("tandem supports only {}", fmt::join(names, ", ")));
  for (const std::string& architecture : json.List("architectures")) {
    json.Support(architecture.ends_with("ForCausalLM\""), "architectures",
                 "tandem serves only causal language models (...ForCausalLM)");
  }
  ModelConfig model =
      std::ranges::find(families, model_type, &Family::model_type)->read_config(json);
  RefuseOtherLayerTypes(json, model);
  json.RefuseUnread(IsInertKey);
  model.model_type = model_type;
  if (model.fingerprint_text.empty()) model.fingerprint_text = FingerprintText(model);
  return model;
}

absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "config.json";
  ASSIGN_OR_RETURN(const nlohmann::json object, ReadJsonObject(path));
  const ConfigReader json(object);
  ModelConfig model = ReadModelConfig(json, Families());
  RETURN_IF_ERROR(Annotate(json.status(), path.string()));
  return model;
}

}  // namespace tandem::engine
