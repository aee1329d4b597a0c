#include "server/text/tokenizer_config.h"

#include <absl/strings/numbers.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "base/files.h"

namespace tandem::text {
namespace {

void ReadSpecialTokens(const nlohmann::json& file, TokenizerConfig& config) {
  for (const auto& [role, value] : file.items()) {
    if (!role.ends_with("_token")) continue;
    if (value.is_string()) config.special_tokens[role] = value;
    if (value.is_object()) config.special_tokens[role] = value.at("content");
  }
}

void ReadSettings(const nlohmann::json& file, TokenizerConfig& config) {
  const auto field = [&](const char* name) { return file.value(name, nlohmann::json()); };
  config.add_bos_token = field("add_bos_token") == true;
  config.add_eos_token = field("add_eos_token") == true;
  const nlohmann::json added = field("added_tokens_decoder");
  for (const auto& [key, entry] : added.items()) {
    Token id = 0;
    config.added_tokens.push_back(ParseAddedToken(entry, absl::SimpleAtoi(key, &id) ? id : -1));
  }
  const nlohmann::json templates = field("chat_template");
  if (templates.is_array()) {
    for (const auto& named : templates)
      config.chat_templates[named.at("name")] = named.at("template");
  } else if (templates.is_object()) {
    templates.get_to(config.chat_templates);
  } else if (!templates.is_null()) {
    config.chat_templates["default"] = templates;
  }
}

}  // namespace

absl::StatusOr<TokenizerConfig> ReadTokenizerConfig(const std::filesystem::path& folder) {
  TokenizerConfig config;
  std::filesystem::path path = folder / "tokenizer_config.json";
  try {
    if (IsPresent(path)) {
      ASSIGN_OR_RETURN(const nlohmann::json file, ReadJsonObject(path));
      ReadSpecialTokens(file, config);
      ReadSettings(file, config);
    }
    // As in transformers, special_tokens_map.json wins unless tokenizer_config.json lists its added
    // tokens.
    path = folder / "special_tokens_map.json";
    if (config.added_tokens.empty() && IsPresent(path)) {
      ASSIGN_OR_RETURN(const nlohmann::json file, ReadJsonObject(path));
      ReadSpecialTokens(file, config);
    }
  } catch (const nlohmann::json::exception& error) {
    return UnexpectedJson(path, error);
  }
  return config;
}

Token ParseTokenId(const nlohmann::json& id) {
  const bool fits =
      id.is_number_unsigned() && id.get<uint64_t>() <= std::numeric_limits<Token>::max();
  return fits ? id.get<Token>() : -1;
}

AddedToken ParseAddedToken(const nlohmann::json& entry, Token id) {
  const bool special = entry.value("special", false);
  return {.content = entry.at("content"),
          .id = id,
          .special = special,
          .normalized = entry.value("normalized", !special),
          .single_word = entry.value("single_word", false),
          .lstrip = entry.value("lstrip", false),
          .rstrip = entry.value("rstrip", false)};
}

bool IsPresent(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::exists(std::filesystem::symlink_status(path, error));
}

absl::Status UnexpectedJson(const std::filesystem::path& path, const std::exception& error) {
  const std::string_view what = error.what();
  return InvalidArgument("{} is malformed: {}", path.string(), what.substr(what.find("] ") + 2));
}

}  // namespace tandem::text
