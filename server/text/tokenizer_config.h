// Reads tokenizer_config.json and special_tokens_map.json.
#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "base/status.h"
#include "server/text/added_tokens.h"

namespace tandem::text {

struct TokenizerConfig {
  std::map<std::string, std::string> special_tokens;  // By role, such as "bos_token".
  std::map<std::string, std::string> chat_templates;  // By name; a single one is "default".
  std::vector<AddedToken> added_tokens;
  bool add_bos_token = false;
  bool add_eos_token = false;
};

// Either file may be missing.
absl::StatusOr<TokenizerConfig> ReadTokenizerConfig(const std::filesystem::path& folder);

// These throw nlohmann::json::exception if a field is missing or has the wrong type.
// An id that is negative, too large or not an integer is returned as -1.
Token ParseTokenId(const nlohmann::json& id);
AddedToken ParseAddedToken(const nlohmann::json& entry, Token id);

// Whether `path` exists. A dangling symlink counts, so that reading it reports the error.
bool IsPresent(const std::filesystem::path& path);

// Converts an exception from nlohmann::json into an error that names the file.
absl::Status UnexpectedJson(const std::filesystem::path& path, const std::exception& error);

}  // namespace tandem::text
