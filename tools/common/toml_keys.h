// Reads a flat TOML document, such as a --config file or a hardware file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace tandem::tools {

// One top-level key of the document, with its value.
struct TomlKey {
  // Underscores have been replaced with dashes.
  std::string name;
  // The value as it would be typed after a flag. The items of an array are joined with commas.
  std::string text;
  // True if the value was a string or an array of strings.
  bool quoted = false;
  // Where the key stands, for error messages: "a.toml:3: threads".
  std::string origin;
};

// Refuses tables, and a key that appears with both dashes and underscores. An error begins with
// `path` and the line number.
absl::StatusOr<std::vector<TomlKey>> ParseTomlKeys(std::string_view document,
                                                   const std::string& path);

}  // namespace tandem::tools
