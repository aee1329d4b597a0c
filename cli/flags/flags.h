// One table holds every flag of every command. The command line, the environment, the config file
// and the help are all driven by it.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "cli/flags/settings.h"

namespace tandem::cli {

// A scope is a bit that says what a flag configures. Each command takes the flags of some scopes.
using Scopes = unsigned;
inline constexpr Scopes kGeneral = 1 << 0;
inline constexpr Scopes kModel = 1 << 1;
inline constexpr Scopes kRouter = 1 << 2;
inline constexpr Scopes kDevice = 1 << 3;
inline constexpr Scopes kWorker = 1 << 4;
// The worker flags that `up` sets itself.
inline constexpr Scopes kMembership = 1 << 5;
inline constexpr Scopes kSupervisor = 1 << 6;
inline constexpr Scopes kClient = 1 << 7;
inline constexpr Scopes kAnswer = 1 << 8;
inline constexpr Scopes kReport = 1 << 9;
// `bench` has scopes of its own, because it gives some names, such as --model, another meaning.
inline constexpr Scopes kBench = 1 << 10;
inline constexpr Scopes kLoad = 1 << 11;
// The same goes for `plan`.
inline constexpr Scopes kPlan = 1 << 12;
inline constexpr Scopes kLayout = 1 << 13;
inline constexpr Scopes kAssumption = 1 << 14;
// The router flags that `plan` takes unchanged.
inline constexpr Scopes kPrices = 1 << 15;
// --timeouts, which every command that waits for a peer takes.
inline constexpr Scopes kTimeouts = 1 << 16;
// The flags of `migrate-cache`.
inline constexpr Scopes kMigration = 1 << 17;
// The flags of `rehearse`, which also takes the assumptions and some flags of `plan`.
inline constexpr Scopes kRehearsal = 1 << 18;

// A flag with this `value` is a secret, and never appears on a child process's command line.
inline constexpr std::string_view kSecretValue = "SECRET[,...]";

struct Flag {
  using Setter = std::function<absl::Status(std::string_view text, Settings& settings)>;

  // The name without its leading dashes.
  std::string_view name;
  Scopes scopes = 0;
  // The placeholder for the value in the help, such as "N". It is empty for a switch.
  std::string_view value;
  std::string help;
  Setter set;
};

std::span<const Flag> AllFlags();

// Returns null if none of these scopes has such a flag.
const Flag* FindFlag(std::string_view name, Scopes scopes = ~Scopes{0});

// Returns the flag's environment variable, such as "TANDEM_KV_MEMORY".
std::string EnvironmentName(const Flag& flag);

// Checks the value, stores it, and adds it to `settings.given`. An error begins with the value's
// origin.
absl::Status Apply(const FlagValue& value, Settings& settings);

}  // namespace tandem::cli
