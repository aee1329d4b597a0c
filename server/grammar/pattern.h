#pragma once

#include <string_view>

#include "base/status.h"
#include "server/grammar/automaton.h"

namespace tandem::server {

// Returns the DFA of the texts in which `pattern` finds a match. Errors come from ParsePattern.
absl::StatusOr<Automaton> OfPattern(std::string_view pattern, Budget& steps);

}  // namespace tandem::server
