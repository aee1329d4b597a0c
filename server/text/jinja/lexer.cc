#include "server/text/jinja/lexer.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "base/status.h"
#include "server/text/jinja/strings.h"
#include "server/text/utf8.h"

namespace tandem::text::jinja {
namespace {

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Lexeme> Run() {
    try {
      while (!rest_.empty()) {
        ReadText(NextTag());
        if (!rest_.empty()) ReadTag();
      }
    } catch (const Error& error) {
      throw Error(error.what(), line_);
    }
    Emit(Lexeme::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  char At(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  std::string_view Take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::count(taken.begin(), taken.end(), '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  void SkipSpace() { Take(rest_.size() - Strip(rest_, Side::kLeft).size()); }

  void Emit(Lexeme::Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  size_t NextTag() const {
    size_t at = rest_.find('{');
    while (at != std::string::npos && At(at + 1) != '{' && At(at + 1) != '%' && At(at + 1) != '#') {
      at = rest_.find('{', at + 1);
    }
    return std::min(at, rest_.size());
  }

  // Reads up to the tag at `end`, without the white space that the tag strips.
  void ReadText(size_t end) {
    std::string_view text = rest_.substr(0, end);
    if (At(end + 2) == '-') {
      text = Strip(text, Side::kRight);
    } else if (end < rest_.size() && At(end + 1) != '{' && At(end + 2) != '+') {
      const size_t line = text.rfind('\n') + 1;
      if ((line > 0 || at_line_start_) && Strip(text.substr(line), Side::kLeft).empty()) {
        text = text.substr(0, line);
      }
    }
    if (!text.empty()) Emit(Lexeme::kText, text);
    Take(end);
  }

  // The length of the tag opener at `at`, with its sign.
  size_t OpenerBytes(size_t at) const { return At(at + 2) == '-' || At(at + 2) == '+' ? 3 : 2; }

  // Reads `closer` if it is next, with its sign and the white space that it strips.
  bool ReadCloser(std::string_view closer, bool trim_line_break) {
    const char sign = At(0) == '-' || (At(0) == '+' && trim_line_break) ? At(0) : '\0';
    if (!rest_.substr(sign == '\0' ? 0 : 1).starts_with(closer)) return false;
    Take(sign == '\0' ? 2 : 3);
    if (sign == '-') SkipSpace();
    if (sign == '\0' && trim_line_break && At(0) == '\n') Take(1);
    return true;
  }

  // If the tag at `at` is {% word %}, returns where its closer begins; else 0.
  size_t BareTag(size_t at, std::string_view word) const {
    if (At(at + 1) != '%') return 0;
    std::string_view inside = Strip(rest_.substr(at + OpenerBytes(at)), Side::kLeft);
    if (!inside.starts_with(word)) return 0;
    inside = Strip(inside.substr(word.size()), Side::kLeft);
    const size_t closer = rest_.size() - inside.size();
    if (inside.starts_with('-') || inside.starts_with('+')) inside.remove_prefix(1);
    return inside.starts_with("%}") ? closer : 0;
  }

  void ReadTag() {
    if (const size_t closer = BareTag(0, "raw")) {
      Take(closer);
      ReadRaw();
      return;
    }
    const std::string_view opener = Take(OpenerBytes(0)).substr(0, 2);
    if (opener == "{#") {
      const size_t end = rest_.find("#}");
      if (end == std::string::npos) Fail("a comment is not closed");
      Take(end > 0 ? end - 1 : 0);
      while (!ReadCloser("#}", /*trim_line_break=*/true)) Take(1);
      return;
    }
    Emit(Lexeme::kSymbol, opener);
    const std::string_view closer = opener == "{{" ? "}}" : "%}";
    open_braces_ = 0;
    for (SkipSpace(); open_braces_ > 0 || !ReadCloser(closer, closer == "%}"); SkipSpace()) {
      if (rest_.empty()) Fail("expected {} before the end", closer);
      ReadLexeme();
    }
    lexemes_.push_back({Lexeme::kSymbol, std::string(closer), lexemes_.back().line});
  }

  void ReadRaw() {
    if (!ReadCloser("%}", /*trim_line_break=*/false)) Fail("raw cannot end with +%}}");
    size_t end = rest_.find("{%");
    while (end != std::string::npos && BareTag(end, "endraw") == 0) end = rest_.find("{%", end + 1);
    if (end == std::string::npos) Fail("expected endraw before the end");
    ReadText(end);
    Take(BareTag(0, "endraw"));
    ReadCloser("%}", /*trim_line_break=*/true);
  }

  void ReadLexeme() {
    if (absl::ascii_isdigit(At(0))) {
      ReadNumber();
    } else if (absl::ascii_isalpha(At(0)) || At(0) == '_') {
      size_t end = 1;
      while (absl::ascii_isalnum(At(end)) || At(end) == '_') ++end;
      Emit(Lexeme::kName, Take(end));
    } else if (At(0) == '"' || At(0) == '\'') {
      size_t end = 1;
      while (end < rest_.size() && At(end) != At(0)) end += At(end) == '\\' ? 2 : 1;
      if (end >= rest_.size()) Fail("a string is not closed");
      Emit(Lexeme::kString, Unescape(rest_.substr(1, end - 1)));
      Take(end + 1);
    } else {
      ReadSymbol();
    }
  }

  // Where the digits from `at` end; `at` if there are none. An underscore may join two.
  size_t EndOfDigits(size_t at) const {
    while (absl::ascii_isdigit(At(at))) {
      at += At(at + 1) == '_' && absl::ascii_isdigit(At(at + 2)) ? 2 : 1;
    }
    return at;
  }

  void ReadNumber() {
    const size_t whole = EndOfDigits(0);
    size_t end = whole;
    if (lexemes_.back().kind != Lexeme::kSymbol || lexemes_.back().text != ".") {  // As in x.0.1
      if (At(end) == '.' && absl::ascii_isdigit(At(end + 1))) end = EndOfDigits(end + 1);
      const size_t exponent = end + (At(end + 1) == '-' || At(end + 1) == '+' ? 2 : 1);
      if (absl::ascii_tolower(At(end)) == 'e' && absl::ascii_isdigit(At(exponent))) {
        end = EndOfDigits(exponent);
      }
    }
    Emit(end == whole ? Lexeme::kInteger : Lexeme::kFloat,
         absl::StrReplaceAll(ToAbsl(Take(end)), {{"_", ""}}));
  }

  void ReadSymbol() {
    if (std::string_view("+-*/%~<>=()[]{}.,:|!").find(At(0)) == std::string::npos) {
      Fail("unexpected {}", rest_.substr(0, FirstCharacter(rest_).bytes));
    }
    if (At(0) == '{') ++open_braces_;
    if (At(0) == '}') --open_braces_;
    size_t bytes = 1;
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) bytes = 2;
    }
    Emit(Lexeme::kSymbol, Take(bytes));
  }

  std::string_view rest_;
  int line_ = 1;
  bool at_line_start_ = true;
  int open_braces_ = 0;  // Inside a dict, }} closes no tag.
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> Lex(std::string_view source) {
  std::string text = absl::StrReplaceAll(ToAbsl(source), {{"\r\n", "\n"}, {"\r", "\n"}});
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).Run();
}

}  // namespace tandem::text::jinja
