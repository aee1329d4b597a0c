#include "server/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "server/text/unicode_tables.h"
#include "server/text/utf8.h"

namespace tandem::text {
namespace {

template <typename Range, size_t kSize>
const Range* FindRange(const std::array<Range, kSize>& table, char32_t code) {
  const auto* range = std::partition_point(table.begin(), table.end(),
                                           [&](const Range& each) { return each.last < code; });
  return range != table.end() && range->first <= code ? range : nullptr;
}

char32_t StandIn(char32_t code) {
  const NewerRange* range = FindRange(kNewerThan14, code);
  return range == nullptr ? code : range->stand_in;
}

// Returns the offset of the first byte that is at least `lead`, or the size of `text`. `lead` is
// not ASCII.
size_t BytesBelow(std::string_view text, uint8_t lead) {
  if (text.empty() || static_cast<uint8_t>(text[0]) >= lead) return 0;
  const auto high = [&](char byte) { return static_cast<uint8_t>(byte) >= lead; };
  return std::find_if(text.begin() + AsciiBytes(text), text.end(), high) - text.begin();
}

int CombiningClass(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// Puts the decomposed `codes` in canonical order, appends their composition to `out` as UTF-8, and
// clears them.
void AppendComposed(std::vector<int32_t>& codes, std::string& out) {
  if (codes.empty()) return;
  const auto is_mark = [](int32_t code) { return CombiningClass(code) != 0; };
  for (auto end = codes.begin(); end != codes.end();) {
    const auto begin = std::find_if(end, codes.end(), is_mark);
    end = std::find_if_not(begin, codes.end(), is_mark);
    if (end - begin < 2) continue;
    std::stable_sort(begin, end,
                     [](int32_t a, int32_t b) { return CombiningClass(a) < CombiningClass(b); });
  }
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  codes.push_back(0);  // utf8proc_reencode works in place, and needs room for a final NUL.
  const utf8proc_ssize_t bytes = utf8proc_reencode(codes.data(), std::ssize(codes) - 1, options);
  out.append(reinterpret_cast<const char*>(codes.data()), bytes);
  codes.clear();
}

void Decompose(char32_t code, std::vector<int32_t>& codes) {
  std::array<int32_t, 4> parts{};  // No canonical decomposition is longer.
  const auto count = utf8proc_decompose_char(static_cast<int32_t>(code), parts.data(), parts.size(),
                                             UTF8PROC_DECOMPOSE, nullptr);
  codes.insert(codes.end(), parts.begin(), parts.begin() + count);
}

}  // namespace

bool IsWhiteSpace(char32_t code) {
  if (code < 0xA0) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

size_t AfterWhiteSpace(std::string_view text, size_t at) {
  while (at < text.size()) {
    const Character next = FirstCharacter(text.substr(at));
    if (!IsWhiteSpace(next.code)) break;
    at += next.bytes;
  }
  return at;
}

bool IsWordCharacter(char32_t code) {
  // The joiners, and the letters in circles and squares.
  constexpr std::array<CodeRange, 5> kOthers = {{{0x200C, 0x200D},
                                                 {0x24B6, 0x24E9},
                                                 {0x1F130, 0x1F149},
                                                 {0x1F150, 0x1F169},
                                                 {0x1F170, 0x1F189}}};
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(StandIn(code)));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || FindRange(kOthers, code) != nullptr;
}

bool IsLetterOrNumber(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(StandIn(code)));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO) ||
         (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO);
}

std::optional<std::string> WithStandIns(std::string_view text) {
  std::optional<std::string> out;
  // Every newer character takes three bytes or four.
  for (size_t at = 0; (at += BytesBelow(text.substr(at), 0xE0)) < text.size();) {
    const Character next = FirstCharacter(text.substr(at));
    if (const char32_t older = StandIn(next.code); older != next.code) {
      std::string bytes;
      AppendCharacter(older, bytes);
      if (!out) out.emplace(text);
      out->replace(at, next.bytes, bytes);
    }
    at += next.bytes;
  }
  return out;
}

size_t DecomposedLength(char32_t code) {
  if (code < 0xC0) return 1;
  std::vector<int32_t> codes;
  Decompose(code, codes);
  return codes.size();
}

void AppendNfc(std::string_view text, std::string& out) {
  std::vector<int32_t> codes;
  while (!text.empty()) {
    // Characters below U+0300 (lead byte 0xCC) change only if a mark follows them.
    size_t plain = BytesBelow(text, 0xCC);
    if (plain > 0) {
      if (plain < text.size()) plain -= LastCharacter(text.substr(0, plain)).bytes;
      AppendComposed(codes, out);
      out += text.substr(0, plain);
      text.remove_prefix(plain);
      if (text.empty()) break;
    }
    const Character next = FirstCharacter(text);
    // U+11A7 composes with nothing, but utf8proc 2.8 swallows it after a Hangul syllable.
    if (next.code == 0x11A7 || FindRange(kNormalizedSince10, next.code) != nullptr) {
      AppendComposed(codes, out);
      out += text.substr(0, next.bytes);
    } else {
      Decompose(next.code, codes);
    }
    text.remove_prefix(next.bytes);
  }
  AppendComposed(codes, out);
}

size_t NextNfcBoundary(std::string_view text, size_t from, size_t max_bytes) {
  for (size_t at = from; at < text.size();) {
    if (at - from > max_bytes) return std::string_view::npos;
    const Character next = FirstCharacter(text.substr(at));
    // Only marks, and Hangul's vowels and final consonants, combine with what is before them.
    const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(next.code));
    const bool combines = (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME) ||
                          (next.code >= 0x1160 && next.code <= 0x11FF);
    // `from` may lie within a character, whose remaining bytes then read as invalid.
    if (next.state == Character::kValid && !combines) return at;
    at += next.bytes;
  }
  return text.size();
}

}  // namespace tandem::text
