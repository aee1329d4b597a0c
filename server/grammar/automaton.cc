#include "server/grammar/automaton.h"

#include <algorithm>

#include "server/text/utf8.h"

namespace tandem::server {

bool Automaton::Accepts(std::string_view text) const {
  const State* state = &states.front();
  while (!text.empty()) {
    const text::Character next = text::FirstCharacter(text);
    text.remove_prefix(next.bytes);
    const auto transition =
        std::ranges::lower_bound(state->transitions, next.code, {}, &Transition<int>::last);
    if (transition == state->transitions.end() || transition->first > next.code) return false;
    state = &states[transition->to];
  }
  return state->accepts;
}

Automaton OfLength(int min, std::optional<int> max, Budget& steps) {
  return Explore(0, steps, [&](int length, auto& transitions) {
    if (!max) transitions.push_back({0, kLastCodePoint, std::min(length + 1, min)});
    if (max && length < *max) transitions.push_back({0, kLastCodePoint, length + 1});
    return length >= min;
  });
}

Automaton Intersect(const Automaton& left, const Automaton& right, Budget& steps) {
  return Explore(std::pair(0, 0), steps, [&](const auto& pair, auto& transitions) {
    const Automaton::State& one = left.states[pair.first];
    const Automaton::State& other = right.states[pair.second];
    steps.Spend(one.transitions.size() + other.transitions.size());
    auto a = one.transitions.begin();
    auto b = other.transitions.begin();
    while (a != one.transitions.end() && b != other.transitions.end()) {
      const char32_t first = std::max(a->first, b->first);
      const char32_t last = std::min(a->last, b->last);
      if (first <= last) transitions.push_back({first, last, {a->to, b->to}});
      ++(a->last == last ? a : b);
    }
    return one.accepts && other.accepts;
  });
}

std::optional<Delays> DelaysOf(const Automaton& automaton) {
  const auto& states = automaton.states;
  // Backwards from the accepting states: a state's delay is known once all of its transitions' are.
  std::vector<std::vector<int>> sources(states.size());
  std::vector<size_t> open(states.size());
  std::vector<int> known;
  for (int state = 0; state < std::ssize(states); ++state) {
    if (!states[state].accepts) {
      open[state] = states[state].transitions.size();
      for (const Transition<int>& transition : states[state].transitions)
        sources[transition.to].push_back(state);
    }
    if (open[state] == 0) known.push_back(state);
  }
  std::vector<int> delay(states.size());
  for (size_t i = 0; i < known.size(); ++i) {
    for (const int source : sources[known[i]]) {
      delay[source] = std::max(delay[source], delay[known[i]] + 1);
      if (--open[source] == 0) known.push_back(source);
    }
  }
  if (known.size() < states.size()) return std::nullopt;
  Delays delays{.first = delay.front()};
  for (const Automaton::State& state : states) {
    if (!state.accepts) continue;
    for (const Transition<int>& transition : state.transitions)
      delays.again = std::max(delays.again, delay[transition.to]);
  }
  return delays;
}

}  // namespace tandem::server
