// Python's string escapes, as lexer.h declares them.
#include <charconv>

#include "server/text/jinja/lexer.h"
#include "server/text/jinja/strings.h"
#include "server/text/utf8.h"

namespace tandem::text::jinja {
namespace {

// Reads up to `max_digits` digits from `rest`; in base 16, exactly that many.
char32_t TakeCode(std::string_view& rest, size_t max_digits, int base) {
  const std::string_view digits = rest.substr(0, max_digits);
  uint32_t code = 0;
  const size_t used =
      std::from_chars(digits.begin(), digits.end(), code, base).ptr - digits.begin();
  if (base == 16 && used < max_digits) Fail("an escape needs {} hexadecimal digits", max_digits);
  if (code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
    Fail("the escape {} is no character", HexEscape(code));
  }
  rest.remove_prefix(used);
  return code;
}

// `rest` begins after a backslash.
void TakeEscape(std::string_view& rest, std::string& out) {
  const Character next = FirstCharacter(rest);
  const char letter = rest[0];
  if (letter >= '0' && letter <= '7') {
    AppendCharacter(TakeCode(rest, 3, 8), out);
    return;
  }
  rest.remove_prefix(next.bytes);
  if (const size_t at = std::string_view("\\'\"abfnrtv").find(letter); at != std::string::npos) {
    out += "\\'\"\a\b\f\n\r\t\v"[at];
  } else if (const size_t size = std::string_view("xuU").find(letter); size != std::string::npos) {
    AppendCharacter(TakeCode(rest, size_t{2} << size, 16), out);
  } else if (letter == 'N') {
    Fail("the escape \\N is not supported");
  } else if (next.code >= 0x80) {
    out += HexEscape(next.code);  // Jinja escapes it first, and the two backslashes then pair up.
  } else if (letter != '\n') {
    out += {'\\', letter};
  }
}

}  // namespace

std::string Unescape(std::string_view literal) {
  std::string out;
  for (size_t at = 0; (at = literal.find('\\')) != std::string::npos && at + 1 < literal.size();) {
    out += literal.substr(0, at);
    literal.remove_prefix(at + 1);
    TakeEscape(literal, out);
  }
  return out.append(literal);
}

}  // namespace tandem::text::jinja
