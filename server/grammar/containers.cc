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
  const Rule key = pattern_field ? scalars_.String(keys, pattern_field) : RuleOf(keys, kStringType);
  const Rule member =
      rules_.Spaced(rules_.New({{key, Literal(":"), rules_.Spaced(RuleOf(values))}}));
  const Rule more = rules_.Repeat(rules_.New({{Literal(","), member}}), 0, Less(max, 1));
  rules_.Add(task.rule, {Literal("{"), member, more, Closing("}")});
  if (min == 0) rules_.Add(task.rule, {Literal("{"), Closing("}")});
}

}  // namespace tandem::server
