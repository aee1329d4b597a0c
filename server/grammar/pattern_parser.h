// Reads the regular expressions of JSON Schema: ECMAScript's, without what an automaton cannot do.
#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"

namespace tandem::server {

// Ranges of code points, sorted and disjoint.
using CharacterSet = std::vector<std::pair<char32_t, char32_t>>;

struct PatternNode {
  enum Kind { kCharacter, kBegin, kEnd, kSequence, kChoice, kRepeat };

  Kind kind = kSequence;
  CharacterSet characters;
  std::vector<PatternNode> parts;
  // For kRepeat: how often its single part occurs.
  int min = 0;
  std::optional<int> max;
};

// An error's message completes a sentence about the pattern. Where validators disagree, as on
// whether \W matches "é", the character does not match.
absl::StatusOr<PatternNode> ParsePattern(std::string_view pattern);

}  // namespace tandem::server
