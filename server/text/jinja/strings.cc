#include "server/text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "server/text/jinja/needle.h"
#include "server/text/unicode.h"
#include "server/text/utf8.h"

namespace tandem::text::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// The text before the first white space, or after the last.
std::string_view OuterWord(std::string_view text, Side side) {
  std::string_view rest = text;
  while (!rest.empty()) {
    const Character next = side == Side::kLeft ? FirstCharacter(rest) : LastCharacter(rest);
    if (IsSpace(next.code)) break;
    rest = rest.substr(side == Side::kLeft ? next.bytes : 0, rest.size() - next.bytes);
  }
  return side == Side::kLeft ? text.substr(0, text.size() - rest.size()) : text.substr(rest.size());
}

// The part of `rest` before its first separator, or after its last. `rest` is the end of `text` for
// Side::kLeft, and the beginning for Side::kRight.
std::string_view OuterField(const MarkedText& text, std::string_view rest, const Needle& separator,
                            Side side) {
  if (side == Side::kLeft) {
    const size_t from = text.size() - rest.size();
    const size_t at = separator.FindIn(text, from);
    return at == kNowhere ? rest : rest.substr(0, at - from);
  }
  const size_t at = separator.FindLastIn(text, rest.size());
  return at == kNowhere ? rest : rest.substr(at + separator.size());
}

bool HasCase(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

bool RaisesNext(char32_t code, Case to) {
  if (to == Case::kTitle) return !HasCase(code);
  if (to == Case::kJinjaTitle) {
    return IsSpace(code) || std::u32string_view(U"-({[<").find(code) != kNowhere;
  }
  return to == Case::kUpper;
}

}  // namespace

bool IsSpace(char32_t code) { return IsWhiteSpace(code) || (code >= 0x1C && code <= 0x1F); }

std::string_view Strip(std::string_view text, Side side,
                       std::optional<std::string_view> characters) {
  const auto goes = [&](std::string_view character) {
    Spend(1);
    return characters ? Search(*characters, character) != kNowhere
                      : IsSpace(FirstCharacter(character).code);
  };
  while (side != Side::kRight && !text.empty()) {
    const size_t bytes = FirstCharacter(text).bytes;
    if (!goes(text.substr(0, bytes))) break;
    text.remove_prefix(bytes);
  }
  while (side != Side::kLeft && !text.empty()) {
    const size_t bytes = LastCharacter(text).bytes;
    if (!goes(text.substr(text.size() - bytes))) break;
    text.remove_suffix(bytes);
  }
  return text;
}

List Split(const MarkedText& text, const MarkedText* separator, int64_t limit, Side side) {
  std::optional<Needle> needle;
  if (separator != nullptr) needle.emplace(*separator);
  if (needle && needle->size() == 0) Fail("the separator is empty");
  List parts;
  for (std::string_view rest = text.str();; --limit) {
    if (!needle) rest = Strip(rest, side);
    if (!needle && rest.empty()) break;
    std::string_view part = rest;
    if (limit != 0) part = needle ? OuterField(text, rest, *needle, side) : OuterWord(rest, side);
    parts.Push(text.Part(part));
    if (part.size() == rest.size()) break;
    const size_t taken = part.size() + (needle ? needle->size() : 0);
    rest = rest.substr(side == Side::kLeft ? taken : 0, rest.size() - taken);
  }
  if (side == Side::kRight) std::reverse(parts.items.begin(), parts.items.end());
  return parts;
}

List SplitLines(const MarkedText& text) {
  constexpr std::u32string_view kBreaks = U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029";
  const std::string_view bytes = text.str();
  List lines;
  size_t begin = 0;
  for (size_t at = 0; at < bytes.size();) {
    const Character next = FirstCharacter(bytes.substr(at));
    const size_t end = at;
    at += bytes.substr(at).starts_with("\r\n") ? 2 : next.bytes;
    if (kBreaks.find(next.code) == kNowhere) continue;
    lines.Push(text.Part(bytes.substr(begin, end - begin)));
    begin = at;
  }
  if (begin < bytes.size()) lines.Push(text.Part(bytes.substr(begin)));
  return lines;
}

MarkedText Replace(const MarkedText& text, const MarkedText& old, const MarkedText& with,
                   int64_t limit) {
  const Needle needle(old);
  const std::string_view bytes = text.str();
  MarkedText out;
  size_t done = 0;
  for (size_t from = 0; limit != 0 && from <= bytes.size(); --limit) {
    const size_t at = needle.FindIn(text, from);
    if (at == kNowhere) break;
    Append(out, text, bytes.substr(done, at - done));
    Append(out, with);
    from = done = at + old.size();
    // An empty string is found before each character, and at the end.
    if (old.size() == 0) from += at < bytes.size() ? FirstCharacter(bytes.substr(at)).bytes : 1;
  }
  Append(out, text, bytes.substr(done));
  return out;
}

void AppendMapped(MarkedText& out, const MarkedText& text, CharacterMap convert) {
  text.ForEachRun([&](std::string_view run, Origin origin) {
    while (!run.empty()) {
      const Character next = FirstCharacter(run);
      Spend(next.bytes);
      Append(out, convert(next.code, run.substr(0, next.bytes)), origin);
      run.remove_prefix(next.bytes);
    }
  });
}

MarkedText EscapeHtml(const String& string) {
  if (string.markup) return string.text;
  MarkedText out;
  AppendMapped(out, string.text, [](char32_t /*code*/, std::string_view bytes) {
    constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    const size_t at = std::string_view("&<>'\"").find(bytes[0]);
    return std::string(at == kNowhere ? bytes : kEntities.at(at));
  });
  return out;
}

MarkedText ChangeCase(const MarkedText& text, Case to) {
  const bool as_title = to == Case::kCapitalized || to == Case::kTitle;
  bool raise_next = to != Case::kLower;
  MarkedText out;
  AppendMapped(out, text, [&](char32_t code, std::string_view /*bytes*/) {
    const bool raise = std::exchange(raise_next, RaisesNext(code, to));
    if (raise && code == U'ß') return std::string(as_title ? "Ss" : "SS");
    const auto map = !raise ? utf8proc_tolower : as_title ? utf8proc_totitle : utf8proc_toupper;
    std::string changed;
    AppendCharacter(map(static_cast<int32_t>(code)), changed);
    return changed;
  });
  return out;
}

std::string HexEscape(char32_t code) {
  const auto number = static_cast<uint32_t>(code);
  if (number <= 0xFF) return fmt::format("\\x{:02x}", number);
  return number <= 0xFFFF ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

}  // namespace tandem::text::jinja
