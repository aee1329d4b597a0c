// Parses the command line, the environment and the --config file into Settings.
#pragma once

#include <string>

#include "cli/commands/commands.h"
#include "cli/flags/settings.h"

namespace tandem::cli {

struct Invocation {
  // Null if the user asked only for the help or the version. `help` then holds the text to print.
  const Command* command = nullptr;
  std::string help;
  Settings settings;
};

// Flags override TANDEM_<FLAG> variables, which override the --config file. Variables and keys that
// belong only to other commands are ignored, so that one set of them can serve a whole cluster.
// Every error is a usage error.
absl::StatusOr<Invocation> ParseCommandLine(int argc, const char* const* argv);

}  // namespace tandem::cli
