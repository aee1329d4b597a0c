#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/flags/settings.h"

namespace tandem::cli {

// Reads a TOML document whose top-level keys are flags of any command, spelled with dashes or
// underscores. An array is read as its items joined with commas. An error begins with `path` and
// the line number.
absl::StatusOr<std::vector<FlagValue>> ParseConfig(std::string_view document,
                                                   const std::string& path);

}  // namespace tandem::cli
