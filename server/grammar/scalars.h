#pragma once

#include <map>
#include <string>

#include "server/grammar/automaton.h"
#include "server/grammar/conjunction.h"

namespace tandem::server {

// Rules for strings and numbers. Equal keywords get the same rule, which a worker then compiles
// once. Errors are left in the Fields' status.
class Scalars {
 public:
  explicit Scalars(Rules& rules) : rules_(rules) {}

  // `pattern` is one more to match, if it is present.
  Rule String(const Conjunction& schemas, const std::optional<Field>& pattern = std::nullopt);
  Rule Number(const Conjunction& schemas, bool whole);

  // Those of `values` that the keywords on strings and numbers allow.
  std::vector<const Json*> Filter(std::vector<const Json*> values, const Conjunction& schemas);

 private:
  // Applies all string keywords but maxLength. `more` has further patterns.
  Automaton OfStrings(const Conjunction& schemas, std::vector<Field> more);
  Automaton OfNumbers(const Conjunction& schemas, Automaton syntax);
  Automaton Known(std::string_view pattern);

  Rules& rules_;
  std::map<std::string, Rule> made_;
};

}  // namespace tandem::server
