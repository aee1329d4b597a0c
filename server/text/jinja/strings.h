// Python's operations on strings, on UTF-8.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/text/jinja/value.h"

namespace tandem::text::jinja {

// str.isspace, which takes four control characters besides Unicode's white space.
bool IsSpace(char32_t code);

enum class Side : uint8_t { kLeft, kRight, kBoth };

// Removes any of `characters`, or white space if there are none.
std::string_view Strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters = std::nullopt);

// Like string_view::find, but in linear time.
size_t Search(std::string_view text, std::string_view part, size_t from = 0);

// A negative `limit` means no limit. With Side::kRight, splits are counted from the end.
List Split(std::string_view text, std::optional<std::string_view> separator, int64_t limit,
           Side side);
List SplitLines(std::string_view text);
std::string Replace(std::string_view text, std::string_view old, std::string_view with,
                    int64_t limit);

enum class Case : uint8_t {
  kLower,
  kUpper,
  kCapitalized,
  kTitle,       // str.title: a word starts after any character that has no case.
  kJinjaTitle,  // The filter: a word starts after a space, a hyphen or an opening bracket.
};
std::string ChangeCase(std::string_view text, Case to);

// \xe9, \u4f60 or \U0001f600.
std::string HexEscape(char32_t code);

}  // namespace tandem::text::jinja
