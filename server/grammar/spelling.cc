#include "server/grammar/spelling.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <string>

namespace tandem::server {
namespace {

// What a JSON string may hold as it is. Surrogates are not characters.
constexpr std::array<std::pair<char32_t, char32_t>, 4> kUnescaped = {
    {{' ', '!'}, {'#', '['}, {']', 0xD7FF}, {0xE000, kLastCodePoint}}};
constexpr std::array<std::pair<char32_t, char>, 7> kShortEscapes = {
    {{'"', '"'}, {'\\', '\\'}, {'\b', 'b'}, {'\f', 'f'}, {'\n', 'n'}, {'\r', 'r'}, {'\t', 't'}}};

// A worker tries every token that a state may begin. This is the weight of one that takes any word.
constexpr int kWordsWeight = 1500;
// A state for each character makes quick masks, and costs too much beyond this many.
constexpr int kMaxCountingStates = 128;

std::string ClassMember(char32_t code) {
  if (code >= '0' && code <= '9') return {static_cast<char>(code)};
  return fmt::format(fmt::runtime(code > 0xFFFF ? "\\U{:08x}" : "\\u{:04x}"),
                     static_cast<uint32_t>(code));
}

// The ways to write the characters that lead to one state.
struct Spellings {
  void Add(const Transition<int>& transition) {
    for (const auto& [low, high] : kUnescaped) {
      const char32_t first = std::max(transition.first, low);
      const char32_t last = std::min(transition.last, high);
      if (first <= last)
        plain += ClassMember(first) + (first < last ? "-" + ClassMember(last) : "");
    }
    for (const auto& [code, letter] : kShortEscapes) {
      if (code >= transition.first && code <= transition.last) escaped += ClassMember(letter);
    }
    if (transition.first < ' ') control = transition.first;
    all = transition.first == 0 && transition.last == kLastCodePoint;
  }

  // Two character classes.
  std::string plain;
  std::string escaped;
  std::optional<char32_t> control;
  bool all = false;
};

// What follows the \u of a whole character.
Rule CodeUnits(Rules& rules) {
  const Symbol hex("[0-9a-fA-F]");
  return rules.New(
      {{Symbol("[0-9a-cefA-CEF]"), hex, hex, hex},
       {Symbol("[dD] [0-7]"), hex, hex},
       {Symbol("[dD] [89abAB]"), hex, hex, Literal("\\u"), Symbol("[dD] [c-fC-F]"), hex, hex}});
}

int WeightOf(const Automaton::State& state) {
  int letters = 0;
  bool space = false;
  for (const Transition<int>& transition : state.transitions) {
    letters += std::max(0, static_cast<int>(std::min(transition.last, U'z')) + 1 -
                               static_cast<int>(std::max(transition.first, U'a')));
    space = space || (transition.first <= ' ' && transition.last >= ' ');
  }
  // A few letters spell few words, and most tokens begin with a space.
  return kWordsWeight * letters * letters / (26 * 26) / (space ? 1 : 4);
}

// `ending` follows each text.
Rule Spell(const Automaton& automaton, const Production& ending, Rules& rules) {
  std::vector<Rule> states;
  while (states.size() < automaton.states.size()) states.push_back(rules.New());
  std::optional<Rule> units;
  for (size_t i = 0; i < states.size() && rules.ok(); ++i) {
    const Automaton::State& state = automaton.states[i];
    rules.weight().Spend(WeightOf(state));
    if (state.accepts) rules.Add(states[i], ending);
    std::map<int, Spellings> targets;
    for (const Transition<int>& transition : state.transitions)
      targets[transition.to].Add(transition);
    for (const auto& [target, ways] : targets) {
      const Rule next = states[target];
      const Symbol escape = Literal("\\");
      if (!ways.plain.empty()) rules.Add(states[i], {Symbol("[" + ways.plain + "]"), next});
      if (ways.all) {
        if (!units) units = CodeUnits(rules);
        rules.Add(states[i], {escape, Symbol("[/" + ways.escaped + "]"), next});
        rules.Add(states[i], {Literal("\\u"), *units, next});
      } else if (!ways.escaped.empty()) {
        rules.Add(states[i], {escape, Symbol("[" + ways.escaped + "]"), next});
      } else if (ways.plain.empty() && ways.control) {
        rules.Add(states[i], {Literal(ClassMember(*ways.control)), next});
      }
    }
  }
  return states.front();
}

}  // namespace

Rule SpellBare(const Automaton& automaton, Rules& rules) { return Spell(automaton, {}, rules); }

Rule SpellString(const Automaton& automaton, std::optional<int> max, Rules& rules) {
  const Symbol quote = Literal("\"");
  if (!max) return rules.New({{quote, Spell(automaton, {quote}, rules)}});
  const std::optional<Delays> delays = DelaysOf(automaton);
  // A pattern may have all of its states at each length.
  const auto width = static_cast<int64_t>(automaton.states.size()) - (delays ? delays->first : 0);
  const int64_t states = *max * std::max<int64_t>(width, 1);
  const bool affordable =
      states <= kMaxCountingStates && states * kWordsWeight < rules.weight().left() / 2;
  if (!affordable && delays && delays->first <= *max && delays->again < *max) {
    // XGrammar counts, and ends the text as soon as it can. An escape counts for all of its bytes.
    const Rule text = rules.New({{Spell(automaton, {}, rules)}});
    rules.LimitCharacters(text, *max - delays->again);
    return rules.New({{quote, text, quote}});
  }
  Budget& steps = rules.steps();
  return SpellString(Intersect(automaton, OfLength(0, max, steps), steps), std::nullopt, rules);
}

}  // namespace tandem::server
