// Turns a DFA into grammar rules, one for each state.
#pragma once

#include <optional>

#include "server/grammar/automaton.h"

namespace tandem::server {

// Matches the DFA's texts as they are. They must need no escapes.
Rule SpellBare(const Automaton& automaton, Rules& rules);

// Matches the DFA's texts of at most `max` characters, as JSON strings.
Rule SpellString(const Automaton& automaton, std::optional<int> max, Rules& rules);

}  // namespace tandem::server
