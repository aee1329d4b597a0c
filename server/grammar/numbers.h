// Automata over a number's text in plain decimal: no exponent, and no negative zero.
#pragma once

#include <string>

#include "server/grammar/automaton.h"
#include "server/json/json.h"

namespace tandem::server {

inline constexpr int kMaxMultipleOf = 1000;

// The shortest such text that reads back as `number`.
std::string PlainDecimal(const Json& number);

// Neither checks the text's syntax. `side` is 1 for the numbers above `bound`, -1 for those below.
Automaton OfBound(const Json& bound, int side, bool inclusive, Budget& steps);
Automaton OfMultiples(int factor, Budget& steps);

}  // namespace tandem::server
