// The filters on lists and dicts.
#include <absl/strings/numbers.h>

#include <algorithm>

#include "server/text/jinja/builtins.h"
#include "server/text/jinja/operators.h"
#include "server/text/jinja/print.h"
#include "server/text/jinja/strings.h"

namespace tandem::text::jinja {
namespace {

// Follows an `attribute` argument such as "function.name" or 0. With none, gives the item.
Value Pick(Value item, const Value& attribute) {
  if (attribute.Or(None()).Is<None>()) return item;
  if (!attribute.Is<String>()) return GetItem(item, attribute);
  const MarkedText dot(".");
  for (const Value& part : Split(attribute.Marked(), &dot, -1, Side::kLeft).items) {
    uint32_t index = 0;
    item = GetItem(item, absl::SimpleAtoi(part.Text(), &index) ? Integer{index} : part);
  }
  return item;
}

// Pairs each item with its sort key.
using Keyed = std::vector<std::pair<Value, Value>>;

Keyed WithKeys(const Value& self, const Value& case_sensitive, const Value& attribute) {
  Keyed keyed;
  for (const Value& item : self.Iterate().Items()) {
    Value key = Pick(item, attribute);
    if (key.Is<String>() && !case_sensitive.Truth()) key = ChangeCase(key.Marked(), Case::kLower);
    keyed.emplace_back(std::move(key), item);
  }
  return keyed;
}

Value Sorted(Keyed keyed, bool reverse) {
  std::stable_sort(keyed.begin(), keyed.end(), [&](const auto& a, const auto& b) {
    return reverse ? Less(b.first, a.first) : Less(a.first, b.first);
  });
  List list;
  for (auto& entry : keyed) list.Push(std::move(entry.second));
  return list;
}

Value SortFilter(const Value& self, const Arguments& arguments) {
  const auto [reverse, exact, attribute] = arguments.Bind("reverse", "case_sensitive", "attribute");
  Keyed keyed = WithKeys(self, exact, attribute);
  // Jinja sorts by a list of keys, in which equal values need no order.
  for (auto& entry : keyed) entry.first = List{{entry.first}};
  return Sorted(std::move(keyed), reverse.Truth());
}

Value DictSortFilter(const Value& self, const Arguments& arguments) {
  const auto [exact, by, reverse] = arguments.Bind("case_sensitive", "by", "reverse");
  const Integer position = by.Or("key").Text() == "key" ? 0 : 1;
  return Sorted(WithKeys(FindMethod(self, "items")(self, {}), exact, position), reverse.Truth());
}

template <bool kLargest>
Value ExtremeFilter(const Value& self, const Arguments& arguments) {
  const auto [exact, attribute] = arguments.Bind("case_sensitive", "attribute");
  return GetItem(Sorted(WithKeys(self, exact, attribute), kLargest), Integer{0});
}

Value UniqueFilter(const Value& self, const Arguments& arguments) {
  const auto [exact, attribute] = arguments.Bind("case_sensitive", "attribute");
  Dict seen;
  List list{.kind = List::kGenerator};
  for (const auto& [key, item] : WithKeys(self, exact, attribute)) {
    if (seen.Find(key.AsKey()) != nullptr) continue;
    seen.entries.emplace_back(key, None());
    list.Push(item);
  }
  return list;
}

Value LengthFilter(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return Integer{self.Length()};
}

Value ListFilter(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return List{self.Iterate().Items()};
}

template <int kIndex>
Value EndFilter(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return GetItem(self.Is<String>() ? self : self.Iterate(), Integer{kIndex});
}

Value ReverseFilter(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  if (self.Is<String>()) return Slice(self, None(), None(), Integer{-1});
  // Python cannot read a generator backwards, so Jinja returns a list in that case only.
  const bool generator = self.Is<List>() && self.Get<List>()->kind == List::kGenerator;
  List list{self.Iterate().Items(), generator ? List::kList : List::kGenerator};
  std::reverse(list.items.begin(), list.items.end());
  return list;
}

Value ItemsFilter(const Value& self, const Arguments& arguments) {
  if (self.Is<Undefined>()) return List{.kind = List::kGenerator};
  if (!self.Is<Dict>()) Fail("the filter items needs a dict, not {}", self.Describe());
  return List{FindMethod(self, "items")(self, arguments).Items(), List::kGenerator};
}

Value JoinFilter(const Value& self, const Arguments& arguments) {
  const auto [between, attribute] = arguments.Bind("d", "attribute");
  const MarkedText separator = ToText(between);
  MarkedText out;
  bool first = true;
  for (const Value& item : self.Iterate().Items()) {
    if (!std::exchange(first, false)) Append(out, separator);
    AppendText(out, Pick(item, attribute));
  }
  return out;
}

Value SumFilter(const Value& self, const Arguments& arguments) {
  const auto [attribute, start] = arguments.Bind("attribute", "start");
  Value sum = start.Or(Integer{0});
  for (const Value& item : self.Iterate().Items()) sum = Calculate("+", sum, Pick(item, attribute));
  return sum;
}

Value MapFilter(const Value& self, const Arguments& arguments) {
  List list{.kind = List::kGenerator};
  if (!self.Truth()) return list;
  if (arguments.positional.empty()) {
    const auto [attribute, fallback] = arguments.Bind("attribute", "default");
    const bool has_fallback = !fallback.Or(None()).Is<None>();
    for (const Value& item : self.Iterate().Items()) {
      const Value picked = Pick(item, attribute);
      list.Push(picked.Is<Undefined>() && has_fallback ? fallback : picked);
    }
    return list;
  }
  const std::string& name = arguments.positional[0].Text();
  const Builtin filter = FindFilter(name);
  if (filter == nullptr) Fail("the filter {} is not supported", name);
  const Arguments rest = arguments.Skip(1);
  for (const Value& item : self.Iterate().Items()) list.Push(filter(item, rest));
  return list;
}

template <bool kKeep, bool kByAttribute>
Value SelectFilter(const Value& self, const Arguments& arguments) {
  List list{.kind = List::kGenerator};
  if (!self.Truth()) return list;
  Arguments rest = arguments.Skip(kByAttribute ? 1 : 0);
  Builtin test = nullptr;
  if (!rest.positional.empty()) {
    test = FindTest(rest.positional[0].Text());
    if (test == nullptr) Fail("the test {} is not supported", rest.positional[0].Text());
    rest = rest.Skip(1);
  }
  for (const Value& item : self.Iterate().Items()) {
    const Value subject = kByAttribute ? Pick(item, arguments.positional[0]) : item;
    if ((test == nullptr ? subject : test(subject, rest)).Truth() == kKeep) list.Push(item);
  }
  return list;
}

constexpr auto kListFilters = std::to_array<NamedBuiltin>({
    {"count", LengthFilter},
    {"dictsort", DictSortFilter},
    {"first", EndFilter<0>},
    {"items", ItemsFilter},
    {"join", JoinFilter},
    {"last", EndFilter<-1>},
    {"length", LengthFilter},
    {"list", ListFilter},
    {"map", MapFilter},
    {"max", ExtremeFilter<true>},
    {"min", ExtremeFilter<false>},
    {"reject", SelectFilter<false, false>},
    {"rejectattr", SelectFilter<false, true>},
    {"reverse", ReverseFilter},
    {"select", SelectFilter<true, false>},
    {"selectattr", SelectFilter<true, true>},
    {"sort", SortFilter},
    {"sum", SumFilter},
    {"unique", UniqueFilter},
});

}  // namespace

Builtin FindListFilter(std::string_view name) { return FindIn(kListFilters, name); }

}  // namespace tandem::text::jinja
