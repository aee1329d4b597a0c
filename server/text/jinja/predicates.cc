// Jinja's tests: what may follow `is`.
#include "server/text/jinja/builtins.h"
#include "server/text/jinja/operators.h"

namespace tandem::text::jinja {
namespace {

template <typename... Types>
Value IsAnyOf(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return (self.Is<Types>() || ...);
}

Value IsDefined(const Value& self, const Arguments& arguments) {
  return !IsAnyOf<Undefined>(self, arguments).Truth();
}

template <bool kTruth>
Value IsBoolean(const Value& self, const Arguments& arguments) {
  return IsAnyOf<bool>(self, arguments).Truth() && self.Truth() == kTruth;
}

Value IsSequence(const Value& self, const Arguments& arguments) {
  if (const auto* list = self.Get<List>()) return list->kind <= List::kTuple;
  return IsAnyOf<String, Dict, Undefined>(self, arguments);
}

template <int kRemainder>
Value HasParity(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return Equal(Calculate("%", self, Integer{2}), Integer{kRemainder});
}

Value IsDivisible(const Value& self, const Arguments& arguments) {
  return Equal(Calculate("%", self, arguments.Bind("num")[0]), Integer{0});
}

Value IsSame(const Value& self, const Arguments& arguments) {
  const auto [other] = arguments.Bind("other");
  if (!other.Is<bool>() && !other.Is<None>()) Fail("sameas {} is not supported", other.Describe());
  return self.Is<bool>() == other.Is<bool>() && Equal(self, other);
}

template <char... kOperator>
Value Compares(const Value& self, const Arguments& arguments) {
  if (arguments.positional.size() != 1) Fail("a comparison takes one argument");
  return Compare(std::string{kOperator...}, self, arguments.positional[0]);
}

constexpr auto kTests = std::to_array<NamedBuiltin>({
    {"boolean", IsAnyOf<bool>},
    {"callable", IsAnyOf<Function, Loop, Undefined>},
    {"defined", IsDefined},
    {"divisibleby", IsDivisible},
    {"even", HasParity<0>},
    {"false", IsBoolean<false>},
    {"float", IsAnyOf<double>},
    {"integer", IsAnyOf<Integer>},
    {"iterable", IsAnyOf<String, List, Dict, Undefined>},
    {"mapping", IsAnyOf<Dict>},
    {"none", IsAnyOf<None>},
    {"number", IsAnyOf<bool, Integer, double>},
    {"odd", HasParity<1>},
    {"sameas", IsSame},
    {"sequence", IsSequence},
    {"string", IsAnyOf<String>},
    {"true", IsBoolean<true>},
    {"undefined", IsAnyOf<Undefined>},
    {"in", Compares<'i', 'n'>},
    {"==", Compares<'=', '='>},
    {"eq", Compares<'=', '='>},
    {"equalto", Compares<'=', '='>},
    {"!=", Compares<'!', '='>},
    {"ne", Compares<'!', '='>},
    {"<", Compares<'<'>},
    {"lt", Compares<'<'>},
    {"lessthan", Compares<'<'>},
    {"<=", Compares<'<', '='>},
    {"le", Compares<'<', '='>},
    {">", Compares<'>'>},
    {"gt", Compares<'>'>},
    {"greaterthan", Compares<'>'>},
    {">=", Compares<'>', '='>},
    {"ge", Compares<'>', '='>},
});

}  // namespace

Builtin FindTest(std::string_view name) { return FindIn(kTests, name); }

}  // namespace tandem::text::jinja
