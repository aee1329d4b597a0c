#include "server/text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "server/text/jinja/needle.h"
#include "server/text/jinja/print.h"
#include "server/text/jinja/strings.h"

namespace tandem::text::jinja {
namespace {

Value CalculateFloats(std::string_view op, double a, double b) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  if (op == "**") {
    const double power = std::pow(a, b);
    if (!std::isfinite(power)) Fail("{} ** {} is not a finite real number", a, b);
    return power;
  }
  if (b == 0) Fail("division by zero");
  if (op == "/") return a / b;
  // The remainder has the divisor's sign.
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return op == "%" ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

// Results stay under 2^126 in size, so only a product can overflow.
Integer Bounded(Integer result, bool overflow = false) {
  constexpr Integer kLimit = Integer{1} << 126;
  if (overflow || result >= kLimit || result <= -kLimit) Fail("an integer is too large");
  return result;
}

Integer Multiply(Integer a, Integer b) {
  Integer product = 0;
  const bool overflow = __builtin_mul_overflow(a, b, &product);
  return Bounded(product, overflow);
}

Value CalculateIntegers(std::string_view op, Integer a, Integer b) {
  if (op == "+") return Bounded(a + b);
  if (op == "-") return Bounded(a - b);
  if (op == "*") return Multiply(a, b);
  if (op == "**" && b >= 0) {
    Integer power = 1;
    for (; b > 0; b /= 2) {
      if (b % 2 == 1) power = Multiply(power, a);
      if (b > 1) a = Multiply(a, a);
    }
    return power;
  }
  if (op == "/" || op == "**" || b == 0) {
    return CalculateFloats(op, static_cast<double>(a), static_cast<double>(b));
  }
  const Integer quotient = a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  return op == "//" ? quotient : a - quotient * b;
}

Value AddStrings(const String& left, const String& right) {
  String sum{.markup = left.markup || right.markup};
  for (const String* side : {&left, &right}) {
    if (sum.markup) {
      Append(sum.text, EscapeHtml(*side));
    } else {
      Append(sum.text, side->text);
    }
  }
  return sum;
}

bool IsListOrTuple(const Value& value) {
  return value.Is<List>() && value.Get<List>()->kind <= List::kTuple;
}

Value Repeat(const Value& value, int64_t times) {
  const size_t size = value.Is<String>() ? value.Text().size() : value.Items().size();
  if (size == 0) return value;
  if (value.Is<String>()) {
    MarkedText text;
    for (int64_t i = 0; i < times; ++i) Append(text, value.Marked());
    return text;
  }
  List list{.kind = value.Get<List>()->kind};
  for (int64_t i = 0; i < times; ++i) {
    for (const Value& item : value.Items()) list.Push(item);
  }
  return list;
}

bool Contains(const Value& container, const Value& item) {
  if (container.Is<String>()) {
    return Needle(item.Marked()).FindIn(container.Marked()) != std::string::npos;
  }
  if (const auto* dict = container.Get<Dict>()) return dict->Find(item.AsKey()) != nullptr;
  const Value list = container.Iterate();
  return std::any_of(list.Items().begin(), list.Items().end(),
                     [&](const Value& each) { return Equal(each, item); });
}

}  // namespace

Value Calculate(std::string_view op, const Value& left, const Value& right) {
  if (op == "~") {
    MarkedText joined = ToText(left);
    AppendText(joined, right);
    return joined;
  }
  if (op == "+" && left.Is<String>() && right.Is<String>()) {
    return AddStrings(*left.Get<String>(), *right.Get<String>());
  }
  if (const auto a = left.AsInteger(), b = right.AsInteger(); a && b) {
    return CalculateIntegers(op, *a, *b);
  }
  if (const auto a = left.AsNumber(), b = right.AsNumber(); a && b) {
    return CalculateFloats(op, *a, *b);
  }
  if (op == "+" && IsListOrTuple(left) && IsListOrTuple(right) &&
      left.Get<List>()->kind == right.Get<List>()->kind) {
    List sum = *left.Get<List>();
    for (const Value& item : right.Items()) sum.Push(item);
    return sum;
  }
  if (op == "*") {
    const Value& times = left.AsInteger() ? left : right;
    const Value& what = left.AsInteger() ? right : left;
    if (what.Is<String>() || IsListOrTuple(what)) return Repeat(what, times.Index());
  }
  if (op == "%" && left.Is<String>()) {
    const bool tuple = right.Is<List>() && right.Get<List>()->kind == List::kTuple;
    // Python treats any subscriptable operand as a mapping of named values, which may go unused.
    const bool table = !tuple && (right.Is<List>() || right.Is<Dict>() || right.Is<Undefined>());
    if (table && Search(left.Text(), "%") == std::string::npos) return left;
    return FormatPercent(left.Marked(), tuple ? right.Items() : std::vector{right});
  }
  Fail("cannot apply {} to {} and {}", op, left.Describe(), right.Describe());
}

bool Compare(std::string_view op, const Value& left, const Value& right) {
  if (op == "==") return Equal(left, right);
  if (op == "!=") return !Equal(left, right);
  if (op == "in") return Contains(right, left);
  if (op == "not in") return !Contains(right, left);
  const Value& low = op[0] == '<' ? left : right;
  const Value& high = op[0] == '<' ? right : left;
  return Less(low, high) || (op.ends_with('=') && Equal(low, high));
}

}  // namespace tandem::text::jinja
