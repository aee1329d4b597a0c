#include "server/json/json_writer.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <utility>

#include "server/text/utf8.h"

namespace tandem::server {
namespace {

// A longer string is escaped in pieces of this size.
constexpr size_t kStringPieceBytes = size_t{4} << 10;

// `text` is valid UTF-8. The escapes are those of RFC 8259, section 7.
void AppendValidEscaped(std::string_view text, std::string& out) {
  constexpr std::string_view kShortEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kShortEscapes = "\"\\bfnrt";
  size_t copied = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const unsigned char byte = text[i];
    if (byte >= 0x20 && byte != '"' && byte != '\\') continue;
    out.append(text, copied, i - copied).push_back('\\');
    copied = i + 1;
    if (const size_t at = kShortEscaped.find(text[i]); at != std::string_view::npos) {
      out += kShortEscapes[at];
    } else {
      out += fmt::format("u{:04x}", byte);
    }
  }
  out.append(text, copied);
}

// Unless `last`, a cut-off character at the end is left out. Returns the number of bytes used.
size_t AppendEscaped(std::string_view text, bool last, std::string& out) {
  if (text::ValidUtf8Bytes(text) == text.size()) {
    AppendValidEscaped(text, out);
    return text.size();
  }
  std::string repaired;
  const size_t used = text::AppendRepaired(text, last, repaired);
  AppendValidEscaped(repaired, out);
  return used;
}

}  // namespace

void AppendJsonString(std::string_view text, std::string& out) {
  out += '"';
  AppendEscaped(text, /*last=*/true, out);
  out += '"';
}

void AppendJsonFloat(double value, std::string& out) {
  std::array<char, 32> digits;
  const std::string_view text(digits.data(),
                              std::to_chars(digits.begin(), digits.end(), value).ptr);
  out += text;
  if (text.find_first_of(".e") == std::string_view::npos) out += ".0";
}

void AppendJsonInteger(int64_t value, std::string& out) {
  std::array<char, 24> digits;
  out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
}

JsonWriter& JsonWriter::Raw(std::string_view text) {
  tail() += text;
  return *this;
}

JsonWriter& JsonWriter::Integer(int64_t value) {
  AppendJsonInteger(value, tail());
  return *this;
}

JsonWriter& JsonWriter::String(std::string text) {
  if (text.size() <= kStringPieceBytes) {
    AppendJsonString(text, tail());
    return *this;
  }
  Raw("\"");
  deferred_.push_back({[text = std::move(text), used = size_t{0}](std::string& out) mutable {
    const std::string_view piece = std::string_view(text).substr(used, kStringPieceBytes);
    used += AppendEscaped(piece, /*last=*/used + piece.size() == text.size(), out);
    return used < text.size();
  }});
  return Raw("\"");
}

JsonWriter& JsonWriter::List(size_t count, Elements elements) {
  if (count == 0) return Raw("[]");
  Raw("[");
  deferred_.push_back(
      {[count, elements = std::move(elements), next = size_t{0}](std::string& out) mutable {
        elements(next, out);
        if (++next < count) return true;
        out.back() = ']';
        return false;
      }});
  return *this;
}

void JsonWriter::MoveTo(std::string& out, size_t size) {
  out += ready_;
  ready_.clear();
  while (out.size() < size && !deferred_.empty()) {
    if (deferred_.front().source(out)) continue;
    out += deferred_.front().after;
    deferred_.pop_front();
  }
}

}  // namespace tandem::server
