// Reads whole files. Every error names the file.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "base/status.h"

namespace tandem {

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Reads a file that holds one JSON object. A syntax error gives its line and column.
absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path);

}  // namespace tandem
