#include "cli/flags/values.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <optional>

#include "worker/options.h"

namespace tandem::cli {
namespace {

// Returns the number of bytes in a lower-case unit such as "mib", or 0 if there is no such unit.
double UnitBytes(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t index = std::string_view("kmgt").find(unit.front());
  if (index == std::string_view::npos) return 0;
  unit.remove_prefix(1);
  if (unit == "ib" || unit == "i") return std::pow(1024.0, index + 1);
  return unit == "b" ? std::pow(1000.0, index + 1) : 0;
}

// Returns the minutes after midnight, for a time from 00:00 to 24:00.
std::optional<int> ParseTimeOfDay(absl::string_view text) {
  const std::vector<absl::string_view> parts =
      absl::StrSplit(absl::StripAsciiWhitespace(text), ':');
  uint32_t hours = 0;
  uint32_t minutes = 0;
  if (parts.size() != 2 || parts[1].size() != 2 || !absl::SimpleAtoi(parts[0], &hours) ||
      !absl::SimpleAtoi(parts[1], &minutes) || hours > 24 || minutes > (hours == 24 ? 0 : 59)) {
    return std::nullopt;
  }
  return static_cast<int>(60 * hours + minutes);
}

struct TimeoutField {
  const char* name;
  Timeouts::Duration Timeouts::*member;
};

constexpr TimeoutField kTimeoutFields[] = {
    {"worker-heartbeat", &Timeouts::worker_heartbeat},
    {"router-heartbeat", &Timeouts::router_heartbeat},
    {"step-progress", &Timeouts::step_progress},
    {"rank-heartbeat", &Timeouts::rank_heartbeat},
    {"empty-pool", &Timeouts::empty_pool},
    {"large-worker", &Timeouts::large_worker},
    {"circuit-breaker", &Timeouts::circuit_breaker},
    {"keep-alive", &Timeouts::keep_alive},
    {"connect", &Timeouts::connect},
    {"kv-transfer", &Timeouts::kv_transfer},
    {"disk-read", &Timeouts::disk_read},
    {"dns-refresh", &Timeouts::dns_refresh},
};

absl::StatusOr<TimeoutField> FindTimeoutField(std::string_view name) {
  std::vector<std::string> names;
  for (const TimeoutField& field : kTimeoutFields) {
    if (field.name == name) return field;
    names.emplace_back(field.name);
  }
  return InvalidArgument("there is no timeout named '{}'; the names are {}", name,
                         absl::StrJoin(names, ", "));
}

}  // namespace

absl::StatusOr<bool> ParseBoolean(std::string_view text) {
  const std::string word = absl::AsciiStrToLower(ToAbsl(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return InvalidArgument("'{}' is neither true nor false", text);
}

absl::StatusOr<std::string> ParseChoice(std::string_view text, std::string_view choices) {
  for (const absl::string_view choice : absl::StrSplit(ToAbsl(choices), '|')) {
    if (choice == ToAbsl(text)) return std::string(text);
  }
  return InvalidArgument("'{}' is not one of {}", text,
                         absl::StrReplaceAll(ToAbsl(choices), {{"|", ", "}}));
}

absl::StatusOr<uint64_t> ParseSize(std::string_view text) {
  const size_t split = std::min(text.find_first_not_of("0123456789. "), text.size());
  const double unit =
      UnitBytes(absl::AsciiStrToLower(absl::StripAsciiWhitespace(ToAbsl(text.substr(split)))));
  double count = 0;
  if (absl::SimpleAtod(ToAbsl(text.substr(0, split)), &count)) {
    // Up to 2^53, a double holds every whole number.
    const double bytes = std::round(count * unit);
    if (bytes >= 1 && bytes <= 0x1p53) return static_cast<uint64_t>(bytes);
  }
  return InvalidArgument("'{}' is not a size such as 512MiB, 1.5GiB or 2GB", text);
}

absl::StatusOr<scheduler::DailyWindow> ParseDailyWindow(std::string_view text) {
  const std::vector<absl::string_view> ends = absl::StrSplit(ToAbsl(text), '-');
  const std::optional<int> begin = ParseTimeOfDay(ends.front());
  const std::optional<int> end = ParseTimeOfDay(ends.back());
  if (ends.size() != 2 || !begin || !end) {
    return InvalidArgument("'{}' is not two times of day in UTC, such as 16:30-00:30", text);
  }
  const scheduler::DailyWindow window{*begin % scheduler::kMinutesInDay, *end};
  if (window.begin == window.end) {
    return InvalidArgument("'{}' ends as it begins; the whole day is 00:00-24:00", text);
  }
  return window;
}

absl::StatusOr<Timeouts> ParseTimeouts(std::string_view text) {
  Timeouts timeouts;
  for (const absl::string_view item : absl::StrSplit(ToAbsl(text), ',')) {
    const std::vector<std::string> parts = absl::StrSplit(item, '=');
    if (parts.size() != 2) return InvalidArgument("'{}' is not NAME=SECONDS", std::string(item));
    const std::string name(absl::StripAsciiWhitespace(parts[0]));
    ASSIGN_OR_RETURN(const TimeoutField field, FindTimeoutField(name));
    const absl::StatusOr<double> seconds = ParseNumber(parts[1], 0.001, 86400);
    RETURN_IF_ERROR(Annotate(seconds.status(), name));
    timeouts.*field.member = Timeouts::Duration(std::llround(*seconds * 1000));
  }
  return timeouts;
}

absl::StatusOr<Address> ParsePeer(std::string_view text) {
  ASSIGN_OR_RETURN(Address address, Address::Parse(text));
  if (address.port == 0) {
    return InvalidArgument("'{}' has port 0; give the port in the router's ready line", text);
  }
  return address;
}

absl::StatusOr<std::vector<Address>> ParsePeers(std::string_view text) {
  std::vector<Address> peers;
  for (const absl::string_view part : absl::StrSplit(ToAbsl(text), ',')) {
    ASSIGN_OR_RETURN(Address peer, ParsePeer(std::string(absl::StripAsciiWhitespace(part))));
    if (std::ranges::find(peers, peer) == peers.end()) peers.push_back(std::move(peer));
  }
  return peers;
}

absl::StatusOr<std::string> Verbatim(std::string_view text) { return std::string(text); }

absl::StatusOr<std::string> ParsePath(std::string_view text) {
  if (!text.starts_with('~')) return std::string(text);
  const size_t slash = std::min(text.find('/'), text.size());
  const std::string user(text.substr(1, slash - 1));
  const char* home = user.empty() ? std::getenv("HOME") : nullptr;
  if (home == nullptr || *home == '\0') {
    const passwd* entry = user.empty() ? getpwuid(getuid()) : getpwnam(user.c_str());
    if (entry == nullptr) {
      return InvalidArgument(
          "'{0}' names no user's home folder; for a file of that name, write './{0}'",
          text.substr(0, slash));
    }
    home = entry->pw_dir;
  }
  return home + std::string(text.substr(slash));
}

absl::StatusOr<std::optional<int>> ParseDraftTokens(std::string_view text) {
  if (text == "auto") return std::optional<int>();
  const absl::StatusOr<int64_t> drafts = ParseInteger(text, 0, worker::kMaxDrafts);
  if (!drafts.ok()) return InvalidArgument("{}, nor auto", Message(drafts.status()));
  return std::optional<int>(*drafts);
}

}  // namespace tandem::cli
