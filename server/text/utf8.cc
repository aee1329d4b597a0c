#include "server/text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

namespace tandem::text {
namespace {

constexpr char32_t kReplacement = 0xFFFD;

// Returns the length of the character that `text` begins with, or a negative number if it begins
// with none.
utf8proc_ssize_t DecodeUtf8(std::string_view text, int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
}

// Whether more bytes could complete `prefix`, of up to three bytes, to a character. Every valid
// range of continuation bytes includes the lowest or the highest one, so those two are tried.
bool CanBeCompleted(std::string_view prefix) {
  return std::ranges::any_of(std::array{'\x80', '\xBF'}, [&](char continuation) {
    int32_t code = 0;
    return DecodeUtf8(std::string(prefix).append(3, continuation), code) > 0;
  });
}

// `text` begins with no valid character.
Character InvalidSequence(std::string_view text) {
  size_t bytes = 0;
  while (bytes < text.size() && CanBeCompleted(text.substr(0, bytes + 1))) ++bytes;
  return {kReplacement, std::max<size_t>(bytes, 1),
          bytes == text.size() ? Character::kCutOff : Character::kInvalid};
}

}  // namespace

Character FirstCharacter(std::string_view text) {
  if (const auto lead = static_cast<uint8_t>(text[0]); lead < 0x80) {
    return {lead, 1, Character::kValid};
  }
  int32_t code = 0;
  const utf8proc_ssize_t bytes = DecodeUtf8(text, code);
  if (bytes < 0) return InvalidSequence(text);
  return {static_cast<char32_t>(code), static_cast<size_t>(bytes), Character::kValid};
}

Character LastCharacter(std::string_view text) {
  for (size_t bytes = 1; bytes <= 4 && bytes <= text.size(); ++bytes) {
    int32_t code = 0;
    if (std::cmp_equal(DecodeUtf8(text.substr(text.size() - bytes), code), bytes)) {
      return {static_cast<char32_t>(code), bytes, Character::kValid};
    }
  }
  return {kReplacement, 1, Character::kInvalid};
}

void AppendCharacter(char32_t code, std::string& out) {
  std::array<uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<int32_t>(code), bytes.data());
  out.append(reinterpret_cast<const char*>(bytes.data()), length);
}

std::string_view WithoutBom(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

size_t CountCharacters(std::string_view text) {
  size_t count = 0;
  for (; !text.empty(); ++count) text.remove_prefix(FirstCharacter(text).bytes);
  return count;
}

size_t AsciiBytes(std::string_view text) {
  size_t at = 0;
  for (uint64_t word = 0; at + sizeof(word) <= text.size(); at += sizeof(word)) {
    std::memcpy(&word, text.data() + at, sizeof(word));
    if ((word & 0x8080808080808080) != 0) break;
  }
  while (at < text.size() && static_cast<uint8_t>(text[at]) < 0x80) ++at;
  return at;
}

size_t ValidUtf8Bytes(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    if (static_cast<uint8_t>(text[at]) < 0x80) {
      at += AsciiBytes(text.substr(at));
      continue;
    }
    int32_t code = 0;
    const utf8proc_ssize_t bytes = DecodeUtf8(text.substr(at), code);
    if (bytes < 0) break;
    at += bytes;
  }
  return at;
}

size_t AppendRepaired(std::string_view bytes, bool last, std::string& out) {
  size_t at = 0;
  while (true) {
    const size_t valid = ValidUtf8Bytes(bytes.substr(at));
    out += bytes.substr(at, valid);
    at += valid;
    if (at == bytes.size()) return at;
    const Character bad = FirstCharacter(bytes.substr(at));
    if (bad.state == Character::kCutOff && !last) return at;
    AppendCharacter(kReplacement, out);
    at += bad.bytes;
  }
}

}  // namespace tandem::text
