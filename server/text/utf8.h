// Reads UTF-8 that may be invalid or truncated. utf8proc decodes and encodes. It reports only that
// a sequence is invalid, so this file adds what streaming needs: how many bytes one U+FFFD
// replaces, and whether the next token could still complete the character.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tandem::text {

struct Character {
  enum State { kValid, kInvalid, kCutOff };  // kCutOff: more bytes could make it valid.

  char32_t code;  // U+FFFD unless valid.
  size_t bytes;   // At least 1. If not valid, the longest prefix of a valid sequence.
  State state;
};

// `text` must not be empty.
Character FirstCharacter(std::string_view text);
Character LastCharacter(std::string_view text);

void AppendCharacter(char32_t code, std::string& out);

// Returns `text` without the byte order mark that some editors put first.
std::string_view WithoutBom(std::string_view text);

size_t CountCharacters(std::string_view text);

// Returns the length of the longest prefix that is ASCII.
size_t AsciiBytes(std::string_view text);

// Returns the length of the longest prefix that is valid UTF-8.
size_t ValidUtf8Bytes(std::string_view text);

// Appends `bytes` with one U+FFFD for each invalid sequence, as Rust and Python decode. Unless
// `last`, a cut-off character at the end is left out. Returns the number of bytes used.
size_t AppendRepaired(std::string_view bytes, bool last, std::string& out);

}  // namespace tandem::text
