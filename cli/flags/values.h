// Reading flag values. An error quotes the text and says what would be right.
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

// Any text, as it is.
absl::StatusOr<std::string> Verbatim(std::string_view text);
// true/false, yes/no, on/off or 1/0, in any case.
absl::StatusOr<bool> ParseBoolean(std::string_view text);
// `choices` is like "auto|shm|tcp".
absl::StatusOr<std::string> ParseChoice(std::string_view text, std::string_view choices);
// At least one byte: "4096", "512MiB", "1.5 GiB", "2GB" (decimal) or Kubernetes' "512Mi".
absl::StatusOr<uint64_t> ParseSize(std::string_view text);
// Such as "16:30-00:30". "00:00-24:00" is the whole day.
absl::StatusOr<scheduler::DailyWindow> ParseDailyWindow(std::string_view text);
// A number of draft tokens, or nothing for "auto".
absl::StatusOr<std::optional<int>> ParseDrafts(std::string_view text);
// Such as "worker-heartbeat=10,connect=2.5", in seconds. The others keep their defaults.
absl::StatusOr<Timeouts> ParseTimeouts(std::string_view text);
// An address to dial, so not port 0.
absl::StatusOr<Address> ParsePeer(std::string_view text);
// The same, separated by commas.
absl::StatusOr<std::vector<Address>> ParsePeers(std::string_view text);

}  // namespace tandem::cli
