// SchemaRules' arrays and objects. A space may follow an opening bracket, a comma or a colon, and
// precede a closing bracket.
#include <algorithm>
#include <climits>
#include <nlohmann/json.hpp>
#include <set>

#include "server/grammar/schema.h"

namespace tandem::server {
namespace {

// A worker's work to choose between keys grows with the square of their number.
constexpr size_t kWeightPerKeyPair = 2;

// What an object's schemas say about particular keys.
struct NamedKeys {
  explicit NamedKeys(const Conjunction& schemas) {
    std::set<std::string_view> seen;
    Budget& steps = schemas.document().steps;
    const auto add = [&](std::string_view name) {
      if (steps.Spend(16 + name.size()) && seen.insert(name).second) all.push_back(name);
    };
    for (const Field& properties : schemas.All("properties")) {
      listed = true;
      if (!properties.json().is_object()) properties.Expect("an object");
      if (!properties.ok()) return;
      for (const auto& member : properties.json().get_ref<const Json::object_t&>())
        add(member.first);
    }
    for (const Field& list : schemas.All("required")) {
      for (size_t i = 0; i < list.Size() && steps.ok(); ++i) {
        if (!list.json()[i].is_string()) list.At(i).Expect("a string");
        add(*required.insert(list.At(i).String().value_or("")).first);
      }
    }
  }

  // In the order of the schema.
  std::vector<std::string_view> all;
  std::set<std::string_view> required;
  bool listed = false;
};

std::optional<int> Less(std::optional<int> max, int count) {
  return max ? std::optional(*max - count) : std::nullopt;
}

}  // namespace

void SchemaRules::FillArray(const Task& task) {
  const Conjunction& schemas = task.schemas;
  const int min = schemas.LowerBound("minItems");
  const std::optional<int> max = schemas.UpperBound("maxItems");
  for (const Field& unique : schemas.All("uniqueItems")) {
    if (unique.Bool().value_or(false) && max.value_or(INT_MAX) > 1) return FillSet(task, unique);
  }
  // The first item differs from the rest anyway, by having no comma.
  const int prefix = std::max(static_cast<int>(schemas.PrefixLength()), 1);
  Rule rest = rules_.New();
  rules_.Add(task.rule, {Literal("["), rest});
  for (int count = 0; count < prefix && rules_.ok(); ++count) {
    if (count >= min) rules_.Add(rest, {Closing("]")});
    if (count == max) return;
    Production item = {rules_.Spaced(RuleOf(schemas.Item(count))), rules_.New()};
    if (count > 0) item.insert(item.begin(), Literal(","));
    rules_.Add(std::exchange(rest, *item.back().rule), item);
  }
  const Rule more = rules_.New({{Literal(","), rules_.Spaced(RuleOf(schemas.Item(prefix)))}});
  rules_.Add(rest,
             {rules_.Repeat(more, std::max(min - prefix, 0), Less(max, prefix)), Closing("]")});
}

void SchemaRules::FillSet(const Task& task, const Field& unique) {
  Conjunction item = task.schemas.Item(0);
  const auto listed = item.Values();
  if (!listed || task.schemas.PrefixLength() > 0 || item.TakeChoice("anyOf") ||
      item.TakeChoice("oneOf") || (item.types() & (kArrayType | kObjectType)) != 0) {
    return unique.Refuse("cannot be enforced, unless the items are an enum of strings or numbers");
  }
  std::vector<const Json*> values;
  std::vector<Rule> spelt;
  for (const Json* value : scalars_.Filter(*listed, item)) {
    if (!rules_.steps().Spend(values.size())) return;
    if (std::ranges::any_of(values, [&](const Json* other) { return *other == *value; })) continue;
    values.push_back(value);
    spelt.push_back(rules_.Spaced(rules_.New({{Literal(Dump(*value))}})));
  }
  const size_t min = task.schemas.LowerBound("minItems");
  const size_t max = task.schemas.UpperBound("maxItems").value_or(INT_MAX);
  // For each set of values that has been written, a rule matches the rest of the array.
  std::map<std::set<size_t>, Rule> rests = {{{}, rules_.New()}};
  rules_.Add(task.rule, {Literal("["), rests.begin()->second});
  std::deque open = {rests.begin()};
  for (; !open.empty() && rules_.ok(); open.pop_front()) {
    const auto& [written, rest] = *open.front();
    if (written.size() >= min) rules_.Add(rest, {Closing("]")});
    if (written.size() == max) continue;
    const Rule next = rules_.New();
    rules_.Add(rest, {Literal(written.empty() ? "" : ","), next});
    for (size_t i = 0; i < values.size() && rules_.steps().Spend(8 + 4 * written.size()); ++i) {
      std::set<size_t> more = written;
      if (!more.insert(i).second) continue;
      const auto [entry, fresh] = rests.try_emplace(std::move(more));
      if (fresh) entry->second = rules_.New();
      if (fresh) open.push_back(entry);
      rules_.Add(next, {spelt[i], entry->second});
    }
  }
  if (!rules_.ok()) unique.Refuse("cannot be enforced for so many values; lower maxItems");
}

void SchemaRules::FillObject(const Task& task) {
  const Conjunction& schemas = task.schemas;
  const NamedKeys keys(schemas);
  const bool invites_others =
      !schemas.All("additionalProperties").empty() || !schemas.All("patternProperties").empty();
  if (keys.all.empty() && (!keys.listed || invites_others)) return FillMap(task);

  const auto refuse = [&](const char* keyword, const auto& harmless) {
    for (const Field& each : schemas.All(keyword)) {
      if (!harmless(each.json())) each.Refuse("cannot be enforced beside these named properties");
    }
  };
  refuse("patternProperties", [](const Json& patterns) { return patterns.empty(); });
  refuse("propertyNames", [](const Json& names) { return names == Json{{"type", "string"}}; });
  const size_t min = schemas.LowerBound("minProperties");
  const size_t max = schemas.UpperBound("maxProperties").value_or(INT_MAX);
  refuse("minProperties",
         [&](const Json&) { return min <= std::max<size_t>(keys.required.size(), 1); });
  refuse("maxProperties", [&](const Json&) { return max >= keys.all.size(); });

  // From the last key to the first. `later` is one or more of the keys that follow.
  Rule later = rules_.New();
  bool may_close = true;
  size_t choices = 0;
  for (size_t i = keys.all.size(); i-- > 0 && rules_.ok();) {
    const std::string_view name = keys.all[i];
    const Rule after = rules_.New({{Literal(","), rules_.Spaced(later)}});
    if (may_close) rules_.Add(after, {Closing("}")});
    const Rule value = rules_.Spaced(RuleOf(schemas.Member(name)));
    const Rule here = rules_.New({{Literal(Dump(name) + ":"), value, after}});
    const bool optional = !keys.required.contains(name);
    if (optional) rules_.Add(here, {later});
    choices = optional ? choices + 1 : 0;
    rules_.weight().Spend(choices * kWeightPerKeyPair);
    may_close = may_close && optional;
    later = here;
  }
  rules_.Add(task.rule, {Literal("{"), rules_.Spaced(later)});
  if (may_close && min == 0) rules_.Add(task.rule, {Literal("{"), Closing("}")});
}

void SchemaRules::FillMap(const Task& task) {
  const Conjunction& schemas = task.schemas;
  Conjunction keys(schemas.document());
  for (const Field& names : schemas.All("propertyNames")) keys.Add(names);
  Conjunction values = schemas.Member("");
  Json pattern;
  std::optional<Field> pattern_field;
  for (const Field& patterns : schemas.All("patternProperties")) {
    if (patterns.json().empty()) continue;
    if (!patterns.json().is_object() || patterns.json().size() != 1 || pattern_field) {
      return patterns.Refuse("cannot be enforced, other than with one pattern");
    }
    const auto only = patterns.json().begin();
    pattern_field = patterns.Member(only.key(), pattern = only.key());
    values.Add(patterns.Member(only.key(), *only));
    if (!keys.key().empty()) patterns.Refuse("cannot be enforced beside propertyNames");
  }
  const int min = schemas.LowerBound("minProperties");
  if (min > 1) {
    schemas.All("minProperties").front().Refuse("cannot be enforced above 1, as keys may repeat");
  }
  const std::optional<int> max = schemas.UpperBound("maxProperties");
  Rule key = pattern_field ? scalars_.String(keys, pattern_field) : RuleOf(keys, kStringType);
  // XGrammar copies a rule of fixed values into each rule that begins with it, so an enum that many
  // objects share would be compiled once for each. Behind Spaced, it is copied only once.
  const bool fixed_keys = keys.Values().has_value();
  if (fixed_keys) key = rules_.Spaced(key);
  const Rule pair = rules_.New({{key, Literal(":"), rules_.Spaced(RuleOf(values))}});
  const Rule member = fixed_keys ? pair : rules_.Spaced(pair);
  const Rule more = rules_.Repeat(rules_.New({{Literal(","), member}}), 0, Less(max, 1));
  rules_.Add(task.rule, {Literal("{"), member, more, Closing("}")});
  if (min == 0) rules_.Add(task.rule, {Literal("{"), Closing("}")});
}

}  // namespace tandem::server
