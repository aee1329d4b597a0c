// Builds the command lines of `up`'s children. A child gets the model as a folder, secrets as
// environment variables, and all other settings as flags.
#pragma once

#include <string_view>

#include "cli/flags/settings.h"
#include "cli/system/process.h"

namespace tandem::cli {

struct RouterAddresses {
  Address grpc;
  Address http;
  Address join;
};

absl::StatusOr<RouterAddresses> ParseReadyLine(std::string_view line);

// Returns the address at which this machine reaches a listener. A wildcard host becomes loopback.
Address ConnectableAddress(Address listener);

ProcessOptions RouterLaunch(const Settings& settings, const std::filesystem::path& folder);

// Identifies one of the workers that `up` runs.
struct UnitId {
  bool decode = false;
  // The worker's index within its pool.
  int index = 0;
  Address leader;

  const char* pool() const { return decode ? "decode" : "prefill"; }
  int ranks(const Settings& settings) const {
    return decode ? settings.decode_ranks : settings.prefill_ranks;
  }
};

// Refuses the flags that `up` must set itself, and unit sizes that contradict other flags.
absl::Status CheckUnits(const Settings& settings);

// Ranks cannot share a port. So a fixed port in --metrics is incremented for each rank, prefill
// ranks first, and one in --link-address for each decode rank. The ranks are assigned round-robin
// to the machine's `gpus`.
ProcessOptions RankLaunch(const Settings& settings, const std::filesystem::path& folder,
                          const UnitId& unit, int rank, const Address& join, int gpus);

}  // namespace tandem::cli
