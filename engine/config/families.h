// The model families that tandem serves. Each is the file engine/models/<model_type>.cc, which the
// build finds by itself.
#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "engine/config/config_reader.h"
#include "engine/config/model_config.h"

namespace tandem::engine {

struct Family {
  std::string_view model_type;
  // Leaves its errors in the reader.
  ModelConfig (*read_config)(const ConfigReader& json);
};

std::span<const Family> Families();

// Describes the model by the one of `families` that its model_type names, and refuses the settings
// that this family has not read. Errors are left in the reader.
ModelConfig ReadModelConfig(const ConfigReader& json, std::span<const Family> families);

// Reads `folder`/config.json. The error names the setting that is wrong or not supported.
absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder);

}  // namespace tandem::engine
