// Python's operations on strings, on UTF-8.
#pragma once

#include <absl/functional/function_ref.h>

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

// A null `separator` splits at white space. A negative `limit` means no limit. With Side::kRight,
// splits are counted from the end.
List Split(const MarkedText& text, const MarkedText* separator, int64_t limit, Side side);
List SplitLines(const MarkedText& text);
MarkedText Replace(const MarkedText& text, const MarkedText& old, const MarkedText& with,
                   int64_t limit);

// Replaces each character, given as its code and its bytes, by what `convert` returns for it. The
// result has the character's origin.
using CharacterMap = absl::FunctionRef<std::string(char32_t code, std::string_view bytes)>;
void AppendMapped(MarkedText& out, const MarkedText& text, CharacterMap convert);

// Escapes `string` for HTML, unless it is markup already.
MarkedText EscapeHtml(const String& string);

enum class Case : uint8_t {
  kLower,
  kUpper,
  kCapitalized,
  kTitle,       // str.title: a word starts after any character that has no case.
  kJinjaTitle,  // The filter: a word starts after a space, a hyphen or an opening bracket.
};
MarkedText ChangeCase(const MarkedText& text, Case to);

// \xe9, \u4f60 or \U0001f600.
std::string HexEscape(char32_t code);

}  // namespace tandem::text::jinja
