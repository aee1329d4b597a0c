#include "server/text/chat/call_header.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <nlohmann/json.hpp>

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
