#include "server/grammar/rules.h"

#include <fmt/core.h>

#include <algorithm>

namespace tandem::server {
namespace {

constexpr size_t kRuleWeight = 20;
constexpr size_t kByteWeight = 6;

size_t IndexOf(Rule rule) { return static_cast<size_t>(rule); }

}  // namespace

Symbol Literal(std::string_view text) {
  std::string ebnf = "\"";
  for (const char byte : text) {
    if (static_cast<unsigned char>(byte) < ' ') {
      ebnf += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      if (byte == '"' || byte == '\\') ebnf += '\\';
      ebnf += byte;
    }
  }
  return Symbol(ebnf + '"');
}

std::string NameOf(Rule rule) { return fmt::format("r{}", IndexOf(rule)); }

Rule Rules::New() {
  weight_.Spend(kRuleWeight);
  rules_.emplace_back();
  return static_cast<Rule>(rules_.size() - 1);
}

Rule Rules::New(std::vector<Production> productions) {
  const Rule rule = New();
  for (Production& production : productions) Add(rule, std::move(production));
  return rule;
}

void Rules::Add(Rule rule, Production production) {
  std::erase_if(production, [](const Symbol& symbol) { return symbol.ebnf == "\"\""; });
  for (const Symbol& symbol : production) {
    weight_.Spend(symbol.ebnf.starts_with('"') ? kByteWeight * (symbol.ebnf.size() - 2) : 1);
    steps_.Spend(symbol.ebnf.size());
  }
  rules_[IndexOf(rule)].push_back(std::move(production));
}

void Rules::LimitCharacters(Rule rule, int max) { limits_[rule] = max; }

// A rule for the space alone would leave each token that begins with one to be judged at every
// step.
Rule Rules::Spaced(Rule rule) {
  const auto [entry, fresh] = spaced_.try_emplace(rule);
  if (fresh) entry->second = New({{Literal(" "), rule}, {rule}});
  return entry->second;
}

Rule Rules::Repeat(Rule rule, int min, std::optional<int> max) {
  if (max && *max < min) return New();
  const Rule rest = max ? AtMost(rule, *max - min) : New({Production()});
  if (!max) Add(rest, {rule, rest});
  return min == 0 ? rest : New({{Exactly(rule, min), rest}});
}

// These two halve their counts, so that a large one takes few rules.
Rule Rules::Exactly(Rule rule, int count) {
  if (count == 1) return rule;
  const auto [entry, fresh] = exactly_.try_emplace({rule, count});
  if (fresh) entry->second = New({{Exactly(rule, count / 2), Exactly(rule, count - count / 2)}});
  return entry->second;
}

Rule Rules::AtMost(Rule rule, int count) {
  const auto [entry, fresh] = at_most_.try_emplace({rule, count});
  if (!fresh) return entry->second;
  if (count == 0) return entry->second = New({Production()});
  const int half = count - count / 2;
  return entry->second =
             New({{AtMost(rule, half - 1)}, {Exactly(rule, half), AtMost(rule, count - half)}});
}

std::vector<bool> Rules::Productive() const {
  struct Waiting {
    size_t rule;
    int missing;
  };
  std::vector<Waiting> productions;
  std::vector<std::vector<size_t>> users(rules_.size());
  std::vector<size_t> found;
  for (size_t rule = 0; rule < rules_.size(); ++rule) {
    for (const Production& production : rules_[rule]) {
      int missing = 0;
      for (const Symbol& symbol : production) {
        if (!symbol.rule) continue;
        users[IndexOf(*symbol.rule)].push_back(productions.size());
        ++missing;
      }
      productions.push_back({rule, missing});
      if (missing == 0) found.push_back(rule);
    }
  }
  std::vector<bool> productive(rules_.size());
  for (size_t i = 0; i < found.size(); ++i) {
    if (productive[found[i]]) continue;
    productive[found[i]] = true;
    for (const size_t user : users[found[i]]) {
      if (--productions[user].missing == 0) found.push_back(productions[user].rule);
    }
  }
  return productive;
}

std::string Rules::Print(Rule root) const {
  const std::vector<bool> productive = Productive();
  const auto unproductive = [&](const Symbol& each) {
    return each.rule && !productive[IndexOf(*each.rule)];
  };
  std::string text = fmt::format("root ::= {}\n", NameOf(root));
  for (size_t index = 0; index < rules_.size(); ++index) {
    if (!productive[index]) continue;
    const auto rule = static_cast<Rule>(index);
    text += NameOf(rule);
    if (limits_.contains(rule)) text += fmt::format("[max_chars={}]", limits_.at(rule));
    const char* lead = " ::=";
    for (const Production& production : rules_[index]) {
      if (std::ranges::any_of(production, unproductive)) continue;
      text += std::exchange(lead, " |");
      if (production.empty()) text += " \"\"";
      for (const Symbol& each : production)
        text += ' ' + (each.rule ? NameOf(*each.rule) : each.ebnf);
    }
    text += '\n';
  }
  return text;
}

}  // namespace tandem::server
