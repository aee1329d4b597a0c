// Unbuffered output of the commands, other than logs.
#pragma once

#include <string_view>

#include "base/status.h"

namespace tandem::cli {

// A failing command's last message begins with this. `up` recognizes its children's errors by it.
inline constexpr std::string_view kErrorPrefix = "tandem: error: ";

// Writes a command's result to stdout.
absl::Status Print(std::string_view text);
// Writes a message for the user to stderr.
void PrintToStderr(std::string_view text);
void PrintError(std::string_view message);

}  // namespace tandem::cli
