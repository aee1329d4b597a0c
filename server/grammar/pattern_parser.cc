#include "server/grammar/pattern_parser.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <charconv>

#include "server/grammar/automaton.h"
#include "server/text/utf8.h"

namespace tandem::server {
namespace {

constexpr size_t kMaxPatternBytes = 4096;
constexpr int kMaxGroupDepth = 32;

// What all validators match, and what any does.
struct CharacterClass {
  CharacterSet sure;
  CharacterSet maybe;
};

CharacterSet Complement(CharacterSet ranges) {
  std::ranges::sort(ranges);
  CharacterSet rest;
  char32_t next = 0;
  for (const auto& [first, last] : ranges) {
    if (first > next) rest.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastCodePoint) rest.emplace_back(next, kLastCodePoint);
  return rest;
}

CharacterClass Negate(const CharacterClass& of) {
  return {Complement(of.maybe), Complement(of.sure)};
}

CharacterClass Between(char32_t first, char32_t last) { return {{{first, last}}, {{first, last}}}; }

// For d, w and s.
CharacterClass NamedClass(char letter) {
  CharacterSet sure = {{'0', '9'}};
  CharacterSet more = {{0x80, kLastCodePoint}};
  if (letter == 'w') sure.insert(sure.end(), {{'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
  if (letter == 's') {
    sure = {{'\t', '\r'}, {' ', ' '}};
    more = {{0x1C, 0x1F},     {0x85, 0x85},     {0xA0, 0xA0},     {0x1680, 0x1680},
            {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
            {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
  }
  more.insert(more.end(), sure.begin(), sure.end());
  return {sure, more};
}

// After an error it has no text left, so every loop ends.
class PatternParser {
 public:
  explicit PatternParser(std::string_view text) : rest_(text) {}

  absl::StatusOr<PatternNode> Parse() && {
    PatternNode node = Choice(0);
    if (!rest_.empty()) Fail("has a ) with no (");
    RETURN_IF_ERROR(status_);
    return node;
  }

 private:
  PatternNode Choice(int depth) {
    if (depth > kMaxGroupDepth) Fail(fmt::format("nests more than {} groups", kMaxGroupDepth));
    PatternNode choice{PatternNode::kChoice};
    do {
      PatternNode sequence;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        sequence.parts.push_back(Repeated(Atom(depth)));
      }
      choice.parts.push_back(std::move(sequence));
    } while (Take("|"));
    return choice;
  }

  PatternNode Atom(int depth) {
    if (Take("^")) return {PatternNode::kBegin};
    if (Take("$")) return {PatternNode::kEnd};
    if (Take("(")) return Group(depth);
    if (std::string_view("*+?").find(rest_[0]) != std::string_view::npos || Counts()) {
      Fail("has a quantifier with nothing to repeat");
    }
    const CharacterSet set = Take(".") ? Complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})
                             : Take("[") ? Bracket().sure
                                         : Single().sure;
    return {PatternNode::kCharacter, Complement(Complement(set))};
  }

  PatternNode Group(int depth) {
    if (Take("?=") || Take("?!") || Take("?<=") || Take("?<!")) {
      Fail("has a lookahead or lookbehind, which cannot be enforced");
    } else if (Take("?<") || Take("?P<")) {
      while (!rest_.empty() && !Take(">")) rest_.remove_prefix(1);
    } else if (!Take("?:") && Take("?")) {
      Fail("has flags or a special group, which cannot be enforced");
    }
    PatternNode inner = Choice(depth + 1);
    if (!Take(")")) Fail("has a ( with no )");
    return inner;
  }

  PatternNode Repeated(PatternNode atom) {
    std::optional<PatternNode> repeat = Counts();
    if (!repeat) return atom;
    // Laziness changes which match is found, and not whether one is.
    Take("?");
    repeat->parts.push_back(std::move(atom));
    return *std::move(repeat);
  }

  std::optional<PatternNode> Counts() {
    PatternNode repeat{PatternNode::kRepeat};
    if (Take("?")) {
      repeat.max = 1;
    } else if (Take("+")) {
      repeat.min = 1;
    } else if (rest_.size() > 1 && rest_[0] == '{' &&
               (absl::ascii_isdigit(rest_[1]) || rest_[1] == ',')) {
      Take("{");
      repeat.max = repeat.min = Number(rest_.size(), 10);
      if (Take(",")) repeat.max.reset();
      if (!repeat.max && !rest_.starts_with('}')) repeat.max = Number(rest_.size(), 10);
      if (!Take("}") || repeat.max.value_or(repeat.min) < repeat.min) {
        Fail("has a {least,most} that is not valid");
      }
    } else if (!Take("*")) {
      return std::nullopt;
    }
    return repeat;
  }

  CharacterClass Bracket() {
    const bool negated = Take("^");
    if (rest_.starts_with(']')) Fail("has an empty []; write \\] for the character");
    CharacterClass all;
    while (status_.ok() && !Take("]")) {
      CharacterClass item = Single();
      if (item.sure == item.maybe && !rest_.starts_with("-]") && Take("-")) {
        const CharacterClass end = Single();
        if (end.sure != end.maybe || end.sure < item.sure) Fail("has a range that is not valid");
        item = Between(item.sure[0].first, end.sure[0].first);
      }
      all.sure.insert(all.sure.end(), item.sure.begin(), item.sure.end());
      all.maybe.insert(all.maybe.end(), item.maybe.begin(), item.maybe.end());
    }
    return negated ? Negate(all) : all;
  }

  // A character, or an escape.
  CharacterClass Single() {
    const bool escaped = Take("\\");
    char32_t code = Next();
    if (!escaped || code >= 0x80 || !absl::ascii_isalnum(code)) return Between(code, code);
    const char letter = static_cast<char>(code);
    if (std::string_view("dwsDWS").find(letter) != std::string_view::npos) {
      const CharacterClass named = NamedClass(absl::ascii_tolower(letter));
      return absl::ascii_isupper(letter) ? Negate(named) : named;
    }
    if (const size_t at = std::string_view("tnvfr").find(letter); at != std::string_view::npos) {
      code = '\t' + at;
    } else if (letter == 'x' || letter == 'u') {
      code = Number(letter == 'x' ? 2 : 4, 16);
    } else {
      Fail(fmt::format("has \\{}, which cannot be enforced", letter));
    }
    return Between(code, code);
  }

  // A hexadecimal number has exactly `digits`.
  int Number(size_t digits, int base) {
    const std::string_view text = rest_.substr(0, digits);
    uint16_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    const auto used = static_cast<size_t>(end - text.data());
    rest_.remove_prefix(used);
    if (error != std::errc() || (base == 16 && used != digits)) {
      Fail("has a count or a character's code that is missing or above 65535");
    }
    return value;
  }

  char32_t Next() {
    if (rest_.empty()) {
      Fail("ends within a [ ] or an escape");
      return 0;
    }
    const text::Character next = text::FirstCharacter(rest_);
    rest_.remove_prefix(next.bytes);
    return next.code;
  }

  bool Take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  void Fail(std::string_view complaint) {
    status_.Update(InvalidArgument("{}", complaint));
    rest_ = {};
  }

  std::string_view rest_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<PatternNode> ParsePattern(std::string_view pattern) {
  if (pattern.size() <= kMaxPatternBytes) return PatternParser(pattern).Parse();
  return InvalidArgument("has {} bytes; the most is {}", pattern.size(), kMaxPatternBytes);
}

}  // namespace tandem::server
