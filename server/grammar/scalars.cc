#include "server/grammar/scalars.h"

#include <nlohmann/json.hpp>

#include "server/grammar/formats.h"
#include "server/grammar/numbers.h"
#include "server/grammar/pattern.h"
#include "server/grammar/spelling.h"
#include "server/text/utf8.h"

namespace tandem::server {
namespace {

constexpr std::string_view kWholeSyntax = R"(^(0|-?[1-9]\d*)$)";
constexpr std::string_view kNumberSyntax = R"(^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d\d?)?$)";
constexpr std::string_view kPlainSyntax = R"(^((0|-?[1-9]\d*)(\.\d+)?|-0\.0*[1-9]\d*)$)";
// With a point, that is 15 digits. Reading so few into a double cannot carry them onto a bound.
constexpr int kMaxPlainCharacters = 16;

// Equal for equal values of these keywords.
std::string Signature(const Conjunction& schemas, std::initializer_list<const char*> keywords) {
  std::string signature;
  for (const char* keyword : keywords) {
    for (const Field& each : schemas.All(keyword)) {
      if (!schemas.document().steps.Spend(signature.size() / 4)) break;
      signature += keyword + (each.json().is_structured() ? "?" : Dump(each.json()));
    }
  }
  schemas.document().steps.Spend(signature.size());
  return signature;
}

std::optional<int> MaxCharacters(const Conjunction& schemas) {
  std::optional<int> max = schemas.UpperBound("maxLength");
  for (const Field& format : schemas.All("format")) {
    const std::optional<int> own = MaxLengthOfFormat(format.String().value_or(""));
    if (own && (!max || own < max)) max = own;
  }
  return max;
}

}  // namespace

Rule Scalars::String(const Conjunction& schemas, const std::optional<Field>& pattern) {
  std::string signature = Signature(schemas, {"minLength", "maxLength", "pattern", "format"});
  std::vector<Field> more;
  if (pattern) signature += "pattern" + Dump(more.emplace_back(*pattern).json());
  const auto [entry, fresh] = made_.try_emplace("string " + signature);
  if (!fresh) return entry->second;
  const Rule rule = entry->second =
      SpellString(OfStrings(schemas, more), MaxCharacters(schemas), rules_);
  const bool shaped =
      !more.empty() || !schemas.All("pattern").empty() || !schemas.All("format").empty();
  if (const std::vector<Field> max = schemas.All("maxLength");
      !rules_.ok() && shaped && !max.empty()) {
    max.front().Refuse(
        "is too large to enforce beside a pattern or a format; lower it, or drop one of them");
  }
  return rule;
}

Rule Scalars::Number(const Conjunction& schemas, bool whole) {
  const std::string signature = Signature(
      schemas, {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"});
  const auto [entry, fresh] = made_.try_emplace((whole ? "integer " : "number ") + signature);
  if (!fresh) return entry->second;
  Budget& steps = rules_.steps();
  Automaton syntax = Known(whole ? kWholeSyntax : signature.empty() ? kNumberSyntax : kPlainSyntax);
  if (!whole && !signature.empty()) {
    syntax = Intersect(syntax, OfLength(0, kMaxPlainCharacters, steps), steps);
  }
  return entry->second = SpellBare(OfNumbers(schemas, std::move(syntax)), rules_);
}

std::vector<const Json*> Scalars::Filter(std::vector<const Json*> values,
                                         const Conjunction& schemas) {
  const Types types = schemas.types();
  const Automaton anything = OfLength(0, std::nullopt, rules_.steps());
  const Automaton strings = (types & kStringType) != 0 ? OfStrings(schemas, {}) : anything;
  const Automaton numbers = OfNumbers(schemas, anything);
  const size_t longest = MaxCharacters(schemas).value_or(INT_MAX);
  std::erase_if(values, [&](const Json* value) {
    if ((TypeOf(*value) & types) == 0) return true;
    if (value->is_number())
      return !rules_.steps().Spend(32) || !numbers.Accepts(PlainDecimal(*value));
    if (!value->is_string()) return false;
    const auto& text = value->get_ref<const std::string&>();
    return !rules_.steps().Spend(text.size()) || !strings.Accepts(text) ||
           text::CountCharacters(text) > longest;
  });
  return values;
}

Automaton Scalars::OfStrings(const Conjunction& schemas, std::vector<Field> more) {
  Budget& steps = rules_.steps();
  Automaton all = OfLength(schemas.LowerBound("minLength"), std::nullopt, steps);
  for (const Field& format : schemas.All("format")) {
    const std::string_view name = format.String().value_or("");
    const auto patterns = PatternsOfFormat(name);
    steps.Spend(1000);
    // A generator that names such a format usually spells it out in a pattern too.
    if (!patterns && IsCheckedByValidators(name) && schemas.All("pattern").empty()) {
      format.Refuse(fmt::format("is {}, which cannot be enforced", Describe(format.json())));
    }
    if (!patterns) continue;
    for (const std::string& pattern : *patterns) all = Intersect(all, Known(pattern), steps);
  }
  for (const Field& pattern : schemas.All("pattern")) more.push_back(pattern);
  for (const Field& pattern : more) {
    if (!steps.ok()) break;
    const absl::StatusOr<Automaton> one = OfPattern(pattern.String().value_or(""), steps);
    if (!one.ok()) pattern.Refuse(Message(one.status()));
    if (one.ok()) all = Intersect(all, *one, steps);
    if (!steps.ok()) pattern.Refuse("takes too many states to enforce");
  }
  return all;
}

Automaton Scalars::OfNumbers(const Conjunction& schemas, Automaton syntax) {
  Budget& steps = rules_.steps();
  const auto bound = [&](const char* keyword, int side, bool inclusive) {
    for (const Field& each : schemas.All(keyword)) {
      if (!each.json().is_number()) return each.Expect("a number");
      syntax = Intersect(syntax, OfBound(each.json(), side, inclusive, steps), steps);
    }
  };
  bound("minimum", 1, true);
  bound("exclusiveMinimum", 1, false);
  bound("maximum", -1, true);
  bound("exclusiveMaximum", -1, false);
  for (const Field& each : schemas.All("multipleOf")) {
    syntax = Intersect(syntax, OfMultiples(each.Int(1, kMaxMultipleOf).value_or(1), steps), steps);
  }
  return syntax;
}

Automaton Scalars::Known(std::string_view pattern) { return *OfPattern(pattern, rules_.steps()); }

}  // namespace tandem::server
