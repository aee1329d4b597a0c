// Character properties, in the Unicode versions that the `tokenizers` library uses: 16 for
// patterns and 9 for normalization. Text must be valid UTF-8.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tandem::text {

bool IsWhiteSpace(char32_t code);

// Returns the offset just after the run of white space that starts at offset `at`.
size_t AfterWhiteSpace(std::string_view text, size_t at);

// Whether `\w` matches `code` in Rust's regex crate.
bool IsWordCharacter(char32_t code);

bool IsLetterOrNumber(char32_t code);

// PCRE2 10.42 knows Unicode 14. Returns `text` with each newer character replaced by an older one
// of the same category and length, so that `\p{...}` finds the right offsets in it. Returns
// nothing if `text` has no such character.
std::optional<std::string> WithStandIns(std::string_view text);

// Returns the number of characters in the canonical decomposition of `code`.
size_t DecomposedLength(char32_t code);

// Appends the NFC of `text`, in O(n log n) time. utf8proc decomposes, composes and encodes, but a
// single call of utf8proc_NFC would not do, for three reasons:
// - It orders combining marks with a bubble sort, so a prompt with one long run of marks would take
//   quadratic time. AppendNfc sorts them itself.
// - It normalizes characters that are newer than Unicode 9, which `tokenizers` leaves alone.
// - Version 2.8 drops U+11A7 after a Hangul syllable.
void AppendNfc(std::string_view text, std::string& out);

// Returns the first offset from `from` on at which `text` can be cut without changing its NFC. The
// end of `text` is one. Returns npos if there is none within `max_bytes` of `from`.
size_t NextNfcBoundary(std::string_view text, size_t from, size_t max_bytes);

}  // namespace tandem::text
