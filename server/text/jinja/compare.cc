// Python's == and <, as value.h declares them.
#include <algorithm>

#include "server/text/jinja/needle.h"
#include "server/text/jinja/value.h"

namespace tandem::text::jinja {
namespace {

// Whether both are lists, or both tuples.
bool AreLikeLists(const Value& left, const Value& right) {
  return left.Is<List>() && right.Is<List>() && left.Get<List>()->kind == right.Get<List>()->kind;
}

bool EqualDicts(const Dict& left, const Dict& right) {
  return left.entries.size() == right.entries.size() &&
         std::all_of(left.entries.begin(), left.entries.end(), [&](const auto& entry) {
           const Value* other = right.Find(entry.first);
           return other != nullptr && Equal(entry.second, *other);
         });
}

// Applies `compare` to two numbers or two strings. The order of UTF-8 bytes is that of characters.
template <typename Compare>
std::optional<bool> CompareScalars(const Value& left, const Value& right, Compare compare) {
  Spend(kStep);
  if (left.Is<String>() && right.Is<String>()) {
    Spend(std::min(left.Text().size(), right.Text().size()));
    return compare(left.Text(), right.Text());
  }
  if (left.AsInteger() && right.AsInteger()) return compare(left.AsInteger(), right.AsInteger());
  if (left.AsNumber() && right.AsNumber()) return compare(left.AsNumber(), right.AsNumber());
  return std::nullopt;
}

// Of two strings with the same bytes: whether a control token in one is plain text in the other.
bool DifferInControlTokens(const MarkedText& left, const MarkedText& right) {
  return (right.HasClientText() && !Needle(left).MatchesAt(right, 0)) ||
         (left.HasClientText() && !Needle(right).MatchesAt(left, 0));
}

}  // namespace

bool Equal(const Value& left, const Value& right) {
  if (const auto equal = CompareScalars(left, right, std::equal_to<>())) {
    return *equal && !(left.Is<String>() && DifferInControlTokens(left.Marked(), right.Marked()));
  }
  if (AreLikeLists(left, right)) {
    return std::equal(left.Items().begin(), left.Items().end(), right.Items().begin(),
                      right.Items().end(), Equal);
  }
  if (left.Is<Dict>() && right.Is<Dict>()) return EqualDicts(*left.Get<Dict>(), *right.Get<Dict>());
  if (left.Is<Namespace*>() && right.Is<Namespace*>()) {
    return *left.Get<Namespace*>() == *right.Get<Namespace*>();
  }
  return (left.Is<None>() && right.Is<None>()) || (left.Is<Undefined>() && right.Is<Undefined>());
}

bool Less(const Value& left, const Value& right) {
  if (const auto less = CompareScalars(left, right, std::less<>())) return *less;
  if (!AreLikeLists(left, right)) Fail("cannot order {} and {}", left.Describe(), right.Describe());
  const auto [a, b] = std::mismatch(left.Items().begin(), left.Items().end(), right.Items().begin(),
                                    right.Items().end(), Equal);
  return b != right.Items().end() && (a == left.Items().end() || Less(*a, *b));
}

}  // namespace tandem::text::jinja
