#include "cli/system/output.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstdio>

namespace tandem::cli {

absl::Status Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    return Unavailable("cannot write to stdout: {}", ErrnoText(errno));
  }
  return absl::OkStatus();
}

void PrintToStderr(std::string_view text) {
  (void)std::fwrite(text.data(), 1, text.size(), stderr);
}

void PrintError(std::string_view message) {
  PrintToStderr(fmt::format("{}{}\n", kErrorPrefix, message));
}

}  // namespace tandem::cli
