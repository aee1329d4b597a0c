// Every flag of every command, in one table that the command line, the environment, the
// configuration file and the help all read.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "cli/flags/settings.h"

namespace tandem::cli {

// What a flag configures. A command takes the flags of a set of scopes.
using Scopes = unsigned;
inline constexpr Scopes kGeneral = 1 << 0;
inline constexpr Scopes kModel = 1 << 1;
inline constexpr Scopes kRouter = 1 << 2;
inline constexpr Scopes kDevice = 1 << 3;
inline constexpr Scopes kWorker = 1 << 4;
// A worker's flags that `up` chooses itself.
inline constexpr Scopes kMembership = 1 << 5;
inline constexpr Scopes kSupervisor = 1 << 6;
inline constexpr Scopes kClient = 1 << 7;
inline constexpr Scopes kAnswer = 1 << 8;
inline constexpr Scopes kReport = 1 << 9;
// `bench` has its own meaning for some of the others' names, such as --model.
inline constexpr Scopes kBench = 1 << 10;
inline constexpr Scopes kLoad = 1 << 11;
// So has `plan`.
inline constexpr Scopes kPlan = 1 << 12;
inline constexpr Scopes kLayout = 1 << 13;
inline constexpr Scopes kAssumption = 1 << 14;
// Those of the router's flags that `plan` takes as they are.
inline constexpr Scopes kPrices = 1 << 15;
// --timeouts, which every command that waits for a peer takes.
inline constexpr Scopes kTimeouts = 1 << 16;

// The `value` of a flag that must not show on a child's command line.
inline constexpr std::string_view kSecretValue = "SECRET[,...]";

struct Flag {
  using Setter = std::function<absl::Status(std::string_view text, Settings& settings)>;

  // Without the dashes.
  std::string_view name;
  Scopes scopes = 0;
  // Stands for the value in the help. Empty for a switch.
  std::string_view value;
  std::string help;
  Setter set;
};

std::span<const Flag> AllFlags();

// Null if there is no such flag in any of these scopes.
const Flag* FindFlag(std::string_view name, Scopes scopes = ~Scopes{0});

// Such as "TANDEM_KV_MEMORY".
std::string EnvironmentName(const Flag& flag);

// Checks the value, stores it, and adds it to `settings.given`. An error begins with its origin.
absl::Status Apply(const FlagValue& value, Settings& settings);

}  // namespace tandem::cli
