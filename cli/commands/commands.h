// The commands of the `tandem` binary. Each blocks until its work is done, and main prints its
// error.
#pragma once

#include <span>
#include <string_view>

#include "cli/flags/flags.h"

namespace tandem::cli {

struct Command {
  std::string_view name;
  std::string_view help;
  Scopes scopes = 0;
  absl::Status (*run)(const Settings&) = nullptr;
  bool takes_question = false;
  // Checks for usage errors that involve several flags. It may be null.
  absl::Status (*check)(const Settings&) = nullptr;
};

std::span<const Command> AllCommands();

absl::Status RunUp(const Settings& settings);
absl::Status RunRouter(const Settings& settings);
absl::Status RunPrefill(const Settings& settings);
absl::Status RunDecode(const Settings& settings);
absl::Status RunChat(const Settings& settings);
absl::Status RunStatus(const Settings& settings);
absl::Status RunBench(const Settings& settings);
absl::Status RunPlan(const Settings& settings);
absl::Status RunRehearse(const Settings& settings);
absl::Status RunSelfCheck(const Settings& settings);
absl::Status RunIdentify(const Settings& settings);
absl::Status RunMigrateCache(const Settings& settings);

absl::Status CheckMigrationFlags(const Settings& settings);

}  // namespace tandem::cli
