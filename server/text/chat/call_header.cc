#include "server/text/chat/call_header.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

namespace tandem::text {
namespace {

// nlohmann::json copies and prints recursively, and scans an ordered object for each new key, so
// depth and size need limits.
constexpr int kMaxCallDepth = 64;
constexpr size_t kMaxCallObjectBytes = size_t{1} << 20;
constexpr int kMaxCallKeys = 4096;

void SkipSpace(std::string_view& text) {
  while (!text.empty() && absl::ascii_isspace(text.front())) text.remove_prefix(1);
}

// Removes `expected` from the front of `text`, ignoring white space in both.
bool TakeLoosely(std::string_view expected, std::string_view& text) {
  for (const char byte : expected) {
    if (absl::ascii_isspace(byte)) continue;
    SkipSpace(text);
    if (!text.starts_with(byte)) return false;
    text.remove_prefix(1);
  }
  return true;
}

std::string LettersAndDigits(std::string_view text) {
  std::string kept(text);
  std::erase_if(kept, [](char byte) { return !absl::ascii_isalnum(byte); });
  return kept;
}

// The ways to read a function's name out of a misspelled id, the likeliest first. They have no
// punctuation.
std::vector<std::string> NamesInId(std::string_view id) {
  const std::string_view unnumbered = id.substr(0, id.find_last_not_of("0123456789") + 1);
  std::vector<std::string> readings = {LettersAndDigits(unnumbered), LettersAndDigits(id)};
  // With nothing before the number, the name itself may end in some of its digits.
  for (size_t end = unnumbered.size() + 1; end < id.size() && end < unnumbered.size() + 8; ++end) {
    readings.push_back(LettersAndDigits(id.substr(0, end)));
  }
  const size_t whole = readings.size();
  for (const std::string_view prefix : {"functions", "function", "call"}) {
    for (size_t i = 0; i < whole; ++i) {
      if (readings[i].starts_with(prefix)) readings.push_back(readings[i].substr(prefix.size()));
    }
  }
  return readings;
}

}  // namespace

std::optional<ToolCall> ReadCallHeader(const ToolFormat& format, std::string_view text) {
  SkipSpace(text);
  const std::string_view start = text;
  if (!TakeLoosely(format.before_name, text)) {
    if (format.syntax != ToolSyntax::kKimi) return std::nullopt;
    text = start;
  }
  SkipSpace(text);
  std::string_view name = text.substr(0, text.find_first_of(" \t\r\n\"<`"));
  text.remove_prefix(name.size());
  const std::string_view id = start.substr(0, start.size() - text.size());
  if (!TakeLoosely(format.after_name, text)) return std::nullopt;
  SkipSpace(text);
  if (!text.empty()) return std::nullopt;

  ToolCall call;
  if (const size_t colon = name.rfind(':');
      format.syntax == ToolSyntax::kKimi && colon != std::string_view::npos &&
      std::ranges::all_of(name.substr(colon + 1), absl::ascii_isdigit)) {
    call.id = id;
    name = name.substr(0, colon);
  }
  if (!IsToolName(name)) return std::nullopt;
  call.name = name;
  return call;
}

void CorrectKimiName(std::span<const std::string> names, ToolCall& call) {
  if (std::ranges::count(names, call.name) > 0) return;
  std::vector<std::string> keys;
  for (const std::string& name : names) keys.push_back(LettersAndDigits(name));
  // An id that ends in a colon and a number has lost them already, and other digits are the name's.
  for (const std::string& reading : NamesInId(call.id.empty() ? call.name : call.name + ":")) {
    const auto found = std::ranges::find(keys, reading);
    if (found == keys.end()) continue;
    if (std::ranges::count(keys, reading) == 1) call = {.name = names[found - keys.begin()]};
    return;
  }
}

std::optional<ToolCall> ReadCallObject(std::string_view text) {
  using Json = nlohmann::ordered_json;
  if (text.size() > kMaxCallObjectBytes) return std::nullopt;
  int keys = 0;
  bool fits = true;
  const auto watch = [&](int depth, Json::parse_event_t event, const Json&) {
    keys += event == Json::parse_event_t::key ? 1 : 0;
    return fits = fits && depth <= kMaxCallDepth && keys <= kMaxCallKeys;
  };
  Json object = Json::parse(text, watch, /*allow_exceptions=*/false);
  if (!fits || !object.is_object() || !object["name"].is_string()) return std::nullopt;
  ToolCall call{.name = object["name"]};
  if (!IsToolName(call.name)) return std::nullopt;
  const Json& arguments = object[object.contains("arguments") ? "arguments" : "parameters"];
  call.arguments = arguments.is_string() ? arguments.get<std::string>()
                   : arguments.is_null() ? "{}"
                                         : arguments.dump();
  return call;
}

}  // namespace tandem::text
