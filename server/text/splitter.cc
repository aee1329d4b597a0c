#include "server/text/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <string>

namespace tandem::text {
namespace {

constexpr uint32_t kMaxMatchHeapKiB = 256 << 10;

// White_Space. PCRE2's own \s also takes U+180E.
constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";

std::string PcreError(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// Translates the escape that `rest` begins with, and removes it from `rest`.
absl::StatusOr<std::string> TranslateEscape(std::string_view& rest, bool in_class) {
  const auto take = [&](size_t count) {
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(taken.size());
    return taken;
  };
  const std::string_view escape = take(2);
  if (escape == "\\s") return in_class ? std::string(kSpaces) : fmt::format("[{}]", kSpaces);
  if (escape == "\\S") return in_class ? "\\P{White_Space}" : fmt::format("[^{}]", kSpaces);
  if (escape == "\\u") return fmt::format("\\x{{{}}}", take(4));
  if (escape == "\\d") return "\\p{Nd}";
  if (escape == "\\D") return "\\P{Nd}";
  if ((escape == "\\p" || escape == "\\P") && rest.starts_with('{')) {
    const std::string_view name = take(rest.find('}')).substr(1);
    take(1);
    // A longer name is a script, for which PCRE2 would otherwise take Script_Extensions.
    return fmt::format("{}{{{}{}}}", escape, name.size() > 2 ? "sc:" : "", name);
  }
  if (std::string_view("wWbBhHvVQERXKGNOyYg").find(escape.back()) != std::string_view::npos) {
    return Unimplemented("{} is not supported", escape);
  }
  return std::string(escape);
}

absl::StatusOr<std::string> TranslatePattern(std::string_view rest) {
  // DeepSeek-V2's pattern would be tried from every space of a long run, each time to its end.
  std::string out = rest == "\\s+$" ? fmt::format("(?:\\G|(?<![{}]))", kSpaces) : "";
  bool in_class = false;
  while (!rest.empty()) {
    if (rest[0] == '\\') {
      ASSIGN_OR_RETURN(const std::string escape, TranslateEscape(rest, in_class));
      out += escape;
      continue;
    }
    if (in_class && (rest[0] == '[' || rest.starts_with("&&"))) {
      return Unimplemented("nested and intersected character classes are not supported");
    }
    for (const std::string_view different : {"}+", "{,", "(?m", "(*"}) {
      if (!in_class && rest.starts_with(different)) {
        return Unimplemented("{} is not supported", different);
      }
    }
    if (rest[0] == '[' || rest[0] == ']') in_class = rest[0] == '[';
    out += rest[0];
    rest.remove_prefix(1);
  }
  return out;
}

}  // namespace

MatchScratch::MatchScratch()
    : data_(pcre2_match_data_create(1, nullptr)), context_(pcre2_match_context_create(nullptr)) {
  TANDEM_CHECK(data_ != nullptr && context_ != nullptr);
  pcre2_set_heap_limit(context_, kMaxMatchHeapKiB);
}

MatchScratch::~MatchScratch() {
  pcre2_match_context_free(context_);
  pcre2_match_data_free(data_);
}

absl::StatusOr<Splitter> Splitter::Compile(std::string_view pattern, bool keep_gaps) {
  const std::string name = fmt::format("the split pattern {}", pattern);
  const absl::StatusOr<std::string> translated = TranslatePattern(pattern);
  if (!translated.ok()) return Annotate(translated.status(), name);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(translated->data()), translated->size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr) return InvalidArgument("{}: {}", name, PcreError(error));
  Splitter splitter;
  splitter.code_.reset(code, pcre2_code_free);
  uint32_t matches_empty = 0;
  pcre2_pattern_info(code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) return Unimplemented("{}: empty matches are not supported", name);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // If this fails, pcre2_match interprets.
  splitter.keep_gaps_ = keep_gaps;
  for (const std::string_view category : {"\\p", "\\P", "\\d", "\\D"}) {
    splitter.uses_categories_ |= pattern.find(category) != std::string_view::npos;
  }
  return splitter;
}

absl::StatusOr<Splitter::Match> Splitter::Next(std::string_view text, size_t from,
                                               MatchScratch& scratch) const {
  const auto match = [&](uint32_t options) {
    return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                       PCRE2_NO_UTF_CHECK | options, scratch.data_, scratch.context_);
  };
  // Normal backtracking takes a few steps for each character. Far more means a runaway pattern.
  const size_t steps = 1'000'000 + 32 * (text.size() - from);
  pcre2_set_match_limit(scratch.context_,
                        std::min<size_t>(steps, std::numeric_limits<uint32_t>::max()));
  int result = match(0);
  // A repeated group can outgrow the compiled code's small stack; the interpreter uses the heap.
  if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = match(PCRE2_NO_JIT);
  if (result == PCRE2_ERROR_NOMATCH) return Match{text.size(), text.size()};
  if (result < 0) return InvalidArgument("cannot split the text: {}", PcreError(result));
  const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(scratch.data_);
  return Match{offsets[0], offsets[1]};
}

}  // namespace tandem::text
