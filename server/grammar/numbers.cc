#include "server/grammar/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>

namespace tandem::server {
namespace {

// How the text so far compares with a bound.
struct Comparison {
  bool negative = false;
  bool in_fraction = false;
  // Digits read in this part, as far as that matters.
  int digits = 0;
  // Of the magnitudes: -1, 0 or 1.
  int order = 0;

  auto operator<=>(const Comparison&) const = default;
};

int SignOf(int number) { return (number > 0 ? 1 : 0) - (number < 0 ? 1 : 0); }

}  // namespace

std::string PlainDecimal(const Json& number) {
  if (number == 0) return "0";
  if (number.is_number_integer()) return Dump(number);
  std::array<char, 400> text;
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number.get<double>(),
                                     std::chars_format::fixed)
                           .ptr};
}

Automaton OfBound(const Json& bound, int side, bool inclusive, Budget& steps) {
  std::string whole = PlainDecimal(bound);
  const bool negative = whole.starts_with('-');
  whole.erase(0, negative ? 1 : 0);
  const size_t point = std::min(whole.find('.'), whole.size());
  const std::string fraction = whole.substr(std::min(point + 1, whole.size()));
  whole.resize(point);

  const auto past_point = [&](Comparison at) {
    if (at.in_fraction) return at;
    const int longer = SignOf(at.digits - static_cast<int>(whole.size()));
    return Comparison{at.negative, true, 0, longer != 0 ? longer : at.order};
  };
  const auto after = [&](Comparison at, char digit) {
    const std::string& part = at.in_fraction ? fraction : whole;
    const int size = static_cast<int>(part.size());
    if (at.order == 0) at.order = SignOf(digit - (at.digits < size ? part[at.digits] : '0'));
    at.digits = at.in_fraction && at.order != 0 ? 0 : std::min(at.digits + 1, size + 1);
    return at;
  };
  return Explore(Comparison(), steps, [&](const Comparison& at, auto& transitions) {
    if (at == Comparison()) transitions.push_back({'-', '-', {.negative = true}});
    if (!at.in_fraction) transitions.push_back({'.', '.', past_point(at)});
    for (char32_t digit = '0'; digit <= '9'; ++digit) {
      transitions.push_back({digit, digit, after(at, static_cast<char>(digit))});
    }
    const Comparison end = past_point(at);
    int order = end.order == 0 && end.digits < std::ssize(fraction) ? -1 : end.order;
    if (at.negative != negative) order = 1;
    if (at.negative) order = -order;
    return order == side || (inclusive && order == 0);
  });
}

Automaton OfMultiples(int factor, Budget& steps) {
  return Explore(0, steps, [&](int rest, auto& transitions) {
    transitions.push_back({'-', '-', rest});
    for (char32_t digit = '0'; digit <= '9'; ++digit) {
      transitions.push_back({digit, digit, (rest * 10 + static_cast<int>(digit - '0')) % factor});
    }
    return rest == 0;
  });
}

}  // namespace tandem::server
