#include "server/grammar/pattern.h"

#include <algorithm>
#include <set>

#include "server/grammar/pattern_parser.h"

namespace tandem::server {
namespace {

// An NFA, by Thompson's construction.
class Places {
 public:
  Places(const PatternNode& pattern, Budget& steps) : steps_(steps) {
    places_ = {{&anything_, {kMatched}}, {&anything_, {kStart}}, {}};
    const int first = Build(pattern, kMatched);
    places_[kStart].next = {first, kSkip};
  }

  Automaton Determinize() {
    seen_.resize(places_.size());
    // Skipping is of no use to a pattern that can only begin at the start.
    if (Closure({kStart}, false, true) == std::vector{kSkip}) places_[kStart].next.pop_back();
    // Only at the start, where ^ holds, is kStart itself in the set.
    return Explore(
        std::vector{kStart}, steps_, [&](const std::vector<int>& set, auto& transitions) {
          const bool at_start = set == std::vector{kStart};
          const std::vector<int> here = at_start ? Closure(set, true, false) : set;
          std::set<char32_t> cuts;
          for (const int place : here) {
            const CharacterSet& characters = places_[place].node->characters;
            if (!steps_.Spend(4 * characters.size())) return false;
            for (const auto& [first, last] : characters) cuts.insert({first, last + 1});
          }
          for (auto cut = cuts.begin(); cut != cuts.end() && steps_.Spend(2 * here.size()); ++cut) {
            std::vector<int> next = Closure(Advance(here, *cut), false, false);
            if (!next.empty()) transitions.push_back({*cut, *std::next(cut) - 1, std::move(next)});
          }
          return Closure(here, at_start, true) == std::vector{kMatched};
        });
  }

 private:
  // kSkip takes a character before the match begins.
  static constexpr int kMatched = 0;
  static constexpr int kSkip = 1;
  static constexpr int kStart = 2;

  struct Place {
    // A character or an anchor to pass. Null for a fork.
    const PatternNode* node = nullptr;
    std::vector<int> next;
  };

  int Add(Place place) {
    places_.push_back(std::move(place));
    return static_cast<int>(places_.size()) - 1;
  }

  // Returns the place from which `node` leads to `then`.
  int Build(const PatternNode& node, int then) {
    if (!steps_.Spend(16)) return then;
    if (node.kind == PatternNode::kSequence) {
      for (size_t i = node.parts.size(); i-- > 0;) then = Build(node.parts[i], then);
      return then;
    }
    if (node.kind == PatternNode::kChoice) {
      Place fork;
      for (const PatternNode& part : node.parts) fork.next.push_back(Build(part, then));
      return Add(std::move(fork));
    }
    if (node.kind != PatternNode::kRepeat) return Add({&node, {then}});
    int first = node.max ? then : Add({});
    if (!node.max) {
      const int again = Build(node.parts[0], first);
      places_[first].next = {again, then};
    }
    for (int count = node.max.value_or(node.min); count > 0 && steps_.ok(); --count) {
      first = Build(node.parts[0], first);
      if (count > node.min) first = Add({nullptr, {first, then}});
    }
    return first;
  }

  std::vector<int> Advance(const std::vector<int>& set, char32_t code) const {
    std::vector<int> next;
    for (const int place : set) {
      const CharacterSet& characters = places_[place].node->characters;
      const auto range =
          std::ranges::lower_bound(characters, code, {}, &CharacterSet::value_type::second);
      if (range != characters.end() && range->first <= code) next.push_back(places_[place].next[0]);
    }
    return next;
  }

  // The places that wait for a character or the end, of those that `open` leads to without one.
  std::vector<int> Closure(std::vector<int> open, bool at_start, bool at_end) {
    ++round_;
    std::vector<int> set;
    while (!open.empty() && steps_.Spend(1)) {
      const int index = open.back();
      open.pop_back();
      if (index == kMatched) return {kMatched};
      if (std::exchange(seen_[index], round_) == round_) continue;
      const Place& place = places_[index];
      const auto kind = place.node != nullptr ? place.node->kind : PatternNode::kChoice;
      if (kind == PatternNode::kCharacter || (kind == PatternNode::kEnd && !at_end)) {
        set.push_back(index);
      } else if (kind != PatternNode::kBegin || at_start) {
        open.insert(open.end(), place.next.begin(), place.next.end());
      }
    }
    std::ranges::sort(set);
    return set;
  }

  const PatternNode anything_{PatternNode::kCharacter, {{0, kLastCodePoint}}};
  Budget& steps_;
  std::vector<Place> places_;
  std::vector<int> seen_;
  int round_ = 0;
};

}  // namespace

absl::StatusOr<Automaton> OfPattern(std::string_view pattern, Budget& steps) {
  steps.Spend(16 * pattern.size());
  ASSIGN_OR_RETURN(const PatternNode node, ParsePattern(pattern));
  return Places(node, steps).Determinize();
}

}  // namespace tandem::server
