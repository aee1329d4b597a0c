// The filters on single values.
#include <absl/strings/numbers.h>

#include <cmath>

#include "server/text/jinja/builtins.h"
#include "server/text/jinja/operators.h"
#include "server/text/jinja/print.h"
#include "server/text/jinja/strings.h"

namespace tandem::text::jinja {
namespace {

Value DefaultFilter(const Value& self, const Arguments& arguments) {
  const auto [fallback, boolean] = arguments.Bind("default_value", "boolean");
  return self.Is<Undefined>() || (boolean.Truth() && !self.Truth()) ? fallback.Or("") : self;
}

Value StringFilter(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return self.Is<String>() ? self : Value(ToText(self));
}

Value SafeFilter(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return String{ToText(self), /*markup=*/true};
}

Value EscapeFilter(const Value& self, const Arguments& arguments) {
  const Value text = StringFilter(self, arguments);
  return String{EscapeHtml(*text.Get<String>()), /*markup=*/true};
}

template <Case kCase>
Value CaseFilter(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return ChangeCase(ToText(self), kCase);
}

Value TrimFilter(const Value& self, const Arguments& arguments) {
  const Value text = StringFilter(self, {});
  return FindMethod(text, "strip")(text, arguments);
}

Value ReplaceFilter(const Value& self, const Arguments& arguments) {
  const auto [old, with, count] = arguments.Bind("old", "new", "count");
  const int64_t limit = count.Or(None()).Is<None>() ? -1 : count.Index();
  return Replace(ToText(self), ToText(old), ToText(with), limit);
}

Value FormatFilter(const Value& self, const Arguments& arguments) {
  if (!arguments.keywords.empty()) Fail("format with named values is not supported");
  return FormatPercent(ToText(self), arguments.positional);
}

// An indentation is a string or a number of spaces.
MarkedText Indentation(const Value& width) {
  return (width.Is<String>() ? width : Calculate("*", " ", width)).Marked();
}

Value IndentFilter(const Value& self, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.Bind("width", "first", "blank");
  const MarkedText indentation = Indentation(width.Or(Integer{4}));
  MarkedText text = self.Marked();
  text.Append("\n");
  const List lines = SplitLines(text);
  MarkedText out;
  for (const Value& line : lines.items) {
    const bool is_first = &line == lines.items.data();
    if (!is_first) Append(out, "\n");
    if (is_first ? first.Truth() : blank.Truth() || line.Truth()) Append(out, indentation);
    Append(out, line.Marked());
  }
  return out;
}

// transformers replaces Jinja's filter with one that has these parameters.
Value JsonFilter(const Value& self, const Arguments& arguments) {
  const auto [ascii, indent, separators, sort_keys] =
      arguments.Bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = ascii.Truth(), .sort_keys = sort_keys.Truth()};
  if (!indent.Or(None()).Is<None>()) {
    style.indent = Indentation(indent);
    style.item_separator = MarkedText(",");
  }
  if (!separators.Or(None()).Is<None>()) {
    if (separators.Items().size() != 2) Fail("separators must be two strings");
    style.item_separator = separators.Items()[0].Marked();
    style.key_separator = separators.Items()[1].Marked();
  }
  return ToJson(self, style);
}

std::optional<double> ReadNumber(const Value& value) {
  if (value.Is<Undefined>()) Fail("expected a number, not {}", value.Describe());
  double number = 0;
  if (!value.Is<String>()) return value.AsNumber();
  return absl::SimpleAtod(ToText(value).str(), &number) ? std::optional(number) : std::nullopt;
}

Value FloatFilter(const Value& self, const Arguments& arguments) {
  const std::optional<double> number = ReadNumber(self);
  return number ? *number : arguments.Bind("default")[0].Or(0.0);
}

Value IntFilter(const Value& self, const Arguments& arguments) {
  const auto [fallback] = arguments.Bind("default");
  if (const std::optional<Integer> integer = self.AsInteger()) return *integer;
  if (int64_t exact = 0; self.Is<String>() && absl::SimpleAtoi(ToText(self).str(), &exact)) {
    return Integer{exact};
  }
  const std::optional<double> number = ReadNumber(self);
  if (!number || !std::isfinite(*number)) return fallback.Or(Integer{0});
  if (std::abs(*number) >= 0x1p126) Fail("an integer is too large");
  return static_cast<Integer>(*number);
}

Value AbsFilter(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return Calculate(Less(self, Integer{0}) ? "-" : "+", Integer{0}, self);
}

constexpr auto kFilters = std::to_array<NamedBuiltin>({
    {"abs", AbsFilter},
    {"capitalize", CaseFilter<Case::kCapitalized>},
    {"d", DefaultFilter},
    {"default", DefaultFilter},
    {"e", EscapeFilter},
    {"escape", EscapeFilter},
    {"float", FloatFilter},
    {"format", FormatFilter},
    {"indent", IndentFilter},
    {"int", IntFilter},
    {"lower", CaseFilter<Case::kLower>},
    {"replace", ReplaceFilter},
    {"safe", SafeFilter},
    {"string", StringFilter},
    {"title", CaseFilter<Case::kJinjaTitle>},
    {"tojson", JsonFilter},
    {"trim", TrimFilter},
    {"upper", CaseFilter<Case::kUpper>},
});

}  // namespace

Builtin FindFilter(std::string_view name) {
  const Builtin filter = FindIn(kFilters, name);
  return filter == nullptr ? FindListFilter(name) : filter;
}

}  // namespace tandem::text::jinja
