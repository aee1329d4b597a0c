// What commands print, apart from logs. Nothing is buffered.
#pragma once

#include <string_view>

#include "base/status.h"

namespace tandem::cli {

// Begins the last thing that a failing command prints. `up` knows its children's errors by it.
inline constexpr std::string_view kErrorPrefix = "tandem: error: ";

// A command's result, to stdout.
absl::Status Print(std::string_view text);
// Words for a person, to stderr.
void PrintAside(std::string_view text);
void PrintError(std::string_view message);

}  // namespace tandem::cli
