// A context-free grammar under construction, and its text in XGrammar's EBNF.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tandem::server {

enum class Rule : int {};

// A rule, or a piece of EBNF that stands for itself.
struct Symbol {
  Symbol(Rule rule) : rule(rule) {}  // NOLINT(google-explicit-constructor)
  explicit Symbol(std::string ebnf) : ebnf(std::move(ebnf)) {}

  std::optional<Rule> rule;
  std::string ebnf;
};
using Production = std::vector<Symbol>;

// `text` is UTF-8.
Symbol Literal(std::string_view text);
std::string NameOf(Rule rule);

// Bounds what one request's schemas may cost. Once it is spent, or `stop` is requested, all
// building stops early, and its results mean nothing.
class Budget {
 public:
  explicit Budget(int64_t amount, std::stop_token stop = {})
      : left_(amount), stop_(std::move(stop)) {}

  bool ok() const { return left_ >= 0; }
  int64_t left() const { return left_; }
  // Returns ok().
  bool Spend(size_t amount) {
    left_ = stop_.stop_requested() ? -1 : left_ - static_cast<int64_t>(amount);
    return ok();
  }

 private:
  int64_t left_;
  std::stop_token stop_;
};

// The router's work, in steps of some tens of nanoseconds.
inline constexpr int64_t kMaxGrammarSteps = 5'000'000;
// A worker's work, in units of about 10 microseconds.
inline constexpr int64_t kMaxGrammarWeight = 500'000;

// A rule matches nothing until it is given a production. Productions that can match nothing are
// left out of the text, so every prefix that the grammar accepts can be completed.
class Rules {
 public:
  // Once `stop` is requested, ok() turns false, and the schemas are refused as too complex. The
  // caller should then report the cancellation instead.
  explicit Rules(std::stop_token stop = {}) : steps_(kMaxGrammarSteps, std::move(stop)) {}

  Rule New();
  Rule New(std::vector<Production> productions);
  void Add(Rule rule, Production production);
  // Ends the rule once it has matched this many characters, or as soon after as it can.
  void LimitCharacters(Rule rule, int max);

  // Matches `rule` after an optional space.
  Rule Spaced(Rule rule);
  // Matches `rule` from `min` to `max` times. Without `max`, there is no upper bound.
  Rule Repeat(Rule rule, int min, std::optional<int> max);

  // For each rule, whether it matches any text.
  std::vector<bool> Productive() const;
  // `root` must be productive.
  std::string Print(Rule root) const;

  Budget& steps() { return steps_; }
  Budget& weight() { return weight_; }
  bool ok() const { return steps_.ok() && weight_.ok(); }

 private:
  Rule Exactly(Rule rule, int count);
  Rule AtMost(Rule rule, int count);

  std::vector<std::vector<Production>> rules_;
  std::map<Rule, int> limits_;
  std::map<Rule, Rule> spaced_;
  std::map<std::pair<Rule, int>, Rule> exactly_;
  std::map<std::pair<Rule, int>, Rule> at_most_;
  Budget steps_;
  Budget weight_{kMaxGrammarWeight};
};

}  // namespace tandem::server
