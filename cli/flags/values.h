// Parses the values of flags. An error quotes the text and says what is expected.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "base/status.h"
#include "base/timeouts.h"
#include "scheduler/money.h"
#include "tools/common/numbers.h"

namespace tandem::cli {

using tools::ParseInteger;
using tools::ParseNumber;

// Accepts any text and returns it unchanged.
absl::StatusOr<std::string> Verbatim(std::string_view text);
// Accepts any text, and replaces a leading "~" or "~user" by that home folder. No shell does so for
// a value in a config file, in a service's environment or after "--flag=".
absl::StatusOr<std::string> ParsePath(std::string_view text);
// Accepts true/false, yes/no, on/off or 1/0, in upper or lower case.
absl::StatusOr<bool> ParseBoolean(std::string_view text);
// `choices` is a list such as "auto|shm|tcp".
absl::StatusOr<std::string> ParseChoice(std::string_view text, std::string_view choices);
// Accepts a size of at least one byte: "4096", "512MiB", "1.5 GiB", "2GB" (decimal) or Kubernetes'
// "512Mi".
absl::StatusOr<uint64_t> ParseSize(std::string_view text);
// Accepts a window such as "16:30-00:30". "00:00-24:00" is the whole day.
absl::StatusOr<scheduler::DailyWindow> ParseDailyWindow(std::string_view text);
// Returns a number of draft tokens, or nothing for "auto".
absl::StatusOr<std::optional<int>> ParseDraftTokens(std::string_view text);
// Accepts a list such as "worker-heartbeat=10,connect=2.5", in seconds. Timeouts that it does not
// name keep their defaults.
absl::StatusOr<Timeouts> ParseTimeouts(std::string_view text);
// Accepts an address to connect to, so it refuses port 0.
absl::StatusOr<Address> ParsePeer(std::string_view text);
// Accepts such addresses separated by commas, and drops duplicates.
absl::StatusOr<std::vector<Address>> ParsePeers(std::string_view text);

}  // namespace tandem::cli
