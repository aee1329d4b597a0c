// Deterministic finite automata (DFAs) over code points. Each keyword on a string or a number
// becomes a DFA, so any of them can be intersected, and matching is never ambiguous.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "server/grammar/rules.h"

namespace tandem::server {

inline constexpr char32_t kLastCodePoint = 0x10FFFF;

// The characters from `first` to `last` lead to `to`.
template <typename State>
struct Transition {
  char32_t first;
  char32_t last;
  State to;
};

struct Automaton {
  struct State {
    // Sorted, and disjoint.
    std::vector<Transition<int>> transitions;
    bool accepts = false;
  };

  // `text` is UTF-8.
  bool Accepts(std::string_view text) const;

  // The first is the start state.
  std::vector<State> states;
};

// Builds the DFA of all states that are reachable from `start`. `visit(key, transitions)` adds a
// state's transitions in ascending order, and returns whether it accepts.
template <typename Key, typename Visit>
Automaton Explore(const Key& start, Budget& steps, Visit visit) {
  std::map<Key, int> numbers{{start, 0}};
  std::vector<const Key*> keys{&start};
  Automaton result;
  while (result.states.size() < keys.size()) {
    std::vector<Transition<Key>> transitions;
    const bool accepts = visit(*keys[result.states.size()], transitions);
    if (!steps.Spend(16 + 4 * transitions.size())) return {{Automaton::State()}};
    std::vector<Transition<int>>& numbered = result.states.emplace_back().transitions;
    result.states.back().accepts = accepts;
    for (Transition<Key>& transition : transitions) {
      const auto [entry, fresh] = numbers.try_emplace(std::move(transition.to), keys.size());
      if (fresh) keys.push_back(&entry->first);
      if (!numbered.empty() && numbered.back().to == entry->second &&
          numbered.back().last + 1 == transition.first) {
        numbered.back().last = transition.last;
      } else {
        numbered.push_back({transition.first, transition.last, entry->second});
      }
    }
  }
  return result;
}

// Any text of `min` to `max` characters.
Automaton OfLength(int min, std::optional<int> max, Budget& steps);

// The texts that both accept.
Automaton Intersect(const Automaton& left, const Automaton& right, Budget& steps);

// `first` is the longest path from the start to the first accepting state on it, and `again` the
// longest from one accepting state to the next, in characters. DelaysOf returns nothing if either
// is unbounded.
struct Delays {
  int again = 0;
  int first = 0;
};
std::optional<Delays> DelaysOf(const Automaton& automaton);

}  // namespace tandem::server
