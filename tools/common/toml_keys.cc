#include "tools/common/toml_keys.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>

namespace tandem::tools {
namespace {

// Returns the value as it would be typed after a flag.
absl::StatusOr<std::string> FlagText(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return fmt::to_string(integer->get());
  if (const auto* number = node.as_floating_point()) return fmt::to_string(number->get());
  if (const auto* boolean = node.as_boolean()) return fmt::to_string(boolean->get());
  if (!node.is_array()) return InvalidArgument("must be a string, a number, true or false");
  std::vector<std::string> items;
  for (const toml::node& item : *node.as_array()) {
    ASSIGN_OR_RETURN(items.emplace_back(), FlagText(item));
  }
  return fmt::to_string(fmt::join(items, ","));
}

absl::StatusOr<toml::table> ParseToml(std::string_view document, const std::string& path) {
  try {
    return toml::parse(document);
  } catch (const toml::parse_error& error) {
    return InvalidArgument("{}:{}: not valid TOML: {}", path, error.source().begin.line,
                           error.description());
  }
}

}  // namespace

absl::StatusOr<std::vector<TomlKey>> ParseTomlKeys(std::string_view document,
                                                   const std::string& path) {
  ASSIGN_OR_RETURN(const toml::table table, ParseToml(document, path));
  std::vector<TomlKey> keys;
  for (const auto& [key, node] : table) {
    std::string origin = fmt::format("{}:{}: {}", path, key.source().begin.line, key.str());
    if (node.is_table()) {
      return InvalidArgument("{}: tables are not used; put each key at the top level", origin);
    }
    std::string name = absl::StrReplaceAll(ToAbsl(key.str()), {{"_", "-"}});
    if (std::ranges::find(keys, name, &TomlKey::name) != keys.end()) {
      return InvalidArgument("{}: also set as {}", origin, name);
    }
    absl::StatusOr<std::string> text = FlagText(node);
    if (!text.ok()) return Annotate(text.status(), origin);
    keys.push_back({std::move(name), *std::move(text),
                    node.is_string() || node.is_homogeneous(toml::node_type::string),
                    std::move(origin)});
  }
  return keys;
}

}  // namespace tandem::tools
