#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/flags/settings.h"

namespace tandem::cli {

// Reads a TOML document whose top-level keys are flags of any command, with dashes or underscores.
// An array stands for its items with commas between them. Errors begin with `path` and the line.
absl::StatusOr<std::vector<FlagValue>> ParseConfig(std::string_view document,
                                                   const std::string& path);

}  // namespace tandem::cli
