#include "server/grammar/schema.h"

#include <nlohmann/json.hpp>

namespace tandem::server {
namespace {

// How far into objects to look for what tells two branches of a oneOf apart.
constexpr int kMaxTagDepth = 2;
// Each mask follows all branches that still fit, so their cost is quadratic in their number.
constexpr size_t kWeightPerBranchPair = 12;

// A string counts as one more for each 64 bytes.
size_t CountValues(const Json& value) {
  if (value.is_string()) return 1 + value.get_ref<const std::string&>().size() / 64;
  size_t count = 1;
  if (!value.is_structured()) return count;
  for (auto part = value.begin(); part != value.end() && count <= kMaxSchemaValues; ++part) {
    count += CountValues(*part) + (value.is_object() ? part.key().size() / 64 : 0);
  }
  return count;
}

// True only if no value satisfies both.
bool AreDisjoint(const Conjunction& left, const Conjunction& right, Types types, int depth) {
  Budget& steps = left.document().steps;
  types &= left.types() & right.types();
  if (types == 0 || !steps.Spend(16)) return true;
  if (const auto ours = left.Values(), theirs = right.Values(); ours && theirs) {
    return !steps.Spend(ours->size() * theirs->size()) ||
           std::ranges::none_of(*ours, [&](const Json* one) {
             return std::ranges::any_of(*theirs, [&](const Json* other) {
               return one->is_structured() ? other->is_structured() : *one == *other;
             });
           });
  }
  if (types != kObjectType || depth == kMaxTagDepth) return false;
  for (const Conjunction* side : {&left, &right}) {
    for (const Field& required : side->All("required")) {
      for (size_t i = 0; i < required.Size(); ++i) {
        const std::string_view name = required.At(i).String().value_or("");
        if (AreDisjoint(left.Member(name), right.Member(name), kAnyType, depth + 1)) return true;
      }
    }
  }
  return false;
}

}  // namespace

Rule SchemaRules::Translate(const Field& schema, Types types) {
  if (CountValues(schema.json()) > kMaxSchemaValues) {
    schema.Refuse(
        fmt::format("is too large: the most is {} JSON values, with one for each 64 bytes of text",
                    kMaxSchemaValues));
  }
  SchemaDocument document{schema, rules_.steps()};
  Conjunction top(document);
  top.Add(schema);
  const Rule root = RuleOf(top, types);
  for (; !tasks_.empty(); tasks_.pop_front()) {
    if (schema.ok() && rules_.ok()) Fill(tasks_.front());
  }
  if (!rules_.ok()) {
    schema.Refuse(
        "is too complex to enforce; use fewer properties, enum values or branches, or shorter "
        "counts in patterns and minLength");
  }
  roots_.emplace_back(root, schema);
  return root;
}

void SchemaRules::RefuseEmpty() const {
  const std::vector<bool> productive = rules_.Productive();
  for (const auto& [rule, schema] : roots_) {
    if (!productive[static_cast<int>(rule)]) schema.Refuse("allows no value that can be written");
  }
}

Rule SchemaRules::RuleOf(const Conjunction& schemas, Types types,
                         std::shared_ptr<size_t> branches) {
  const auto [entry, fresh] = made_.try_emplace({schemas.key(), types});
  if (fresh) tasks_.push_back({entry->second = rules_.New(), schemas, types, std::move(branches)});
  return entry->second;
}

void SchemaRules::Fill(Task task) {
  Conjunction& schemas = task.schemas;
  Types types = task.types & schemas.types();
  if (types == 0) return;
  if (const auto choice = schemas.TakeChoice("anyOf")) return FillChoice(task, *choice, false);
  if (const auto choice = schemas.TakeChoice("oneOf")) return FillChoice(task, *choice, true);
  if (auto values = schemas.Values()) return FillValues(task, *std::move(values));
  // A schema with `properties` and no `type` means an object, and likewise for other keywords.
  if (const Types meant = types & schemas.mentioned(); meant != 0 && schemas.All("type").empty()) {
    types = meant;
  }
  if ((types & kNullType) != 0) rules_.Add(task.rule, {Literal("null")});
  if ((types & kBooleanType) != 0) {
    for (const char* word : {"true", "false"}) rules_.Add(task.rule, {Literal(word)});
  }
  if ((types & kIntegerType) != 0) {
    rules_.Add(task.rule, {scalars_.Number(schemas, (types & kFractionType) == 0)});
  }
  if ((types & kStringType) != 0) rules_.Add(task.rule, {scalars_.String(schemas)});
  if ((types & kArrayType) != 0) FillArray(task);
  if ((types & kObjectType) != 0) FillObject(task);
}

void SchemaRules::FillChoice(const Task& task, const Field& choice, bool exclusive) {
  const auto count = task.branches ? task.branches : std::make_shared<size_t>();
  std::vector<Conjunction> branches;
  for (size_t i = 0; i < choice.Size() && choice.ok() && rules_.ok(); ++i) {
    branches.push_back(task.schemas);
    branches[i].Add(choice.At(i));
    rules_.steps().Spend(16 * branches[i].key().size());
    for (size_t j = 0; exclusive && j < i && rules_.ok(); ++j) {
      if (AreDisjoint(branches[j], branches[i], task.types, 0)) continue;
      return choice.Refuse(
          fmt::format("cannot be enforced, since a value might fit both of its branches {} and {}; "
                      "use anyOf, or "
                      "give each another type or a required property with another const",
                      j, i));
    }
    if (!branches[i].Values()) rules_.weight().Spend(kWeightPerBranchPair * ++*count);
    rules_.Add(task.rule, {RuleOf(branches[i], task.types, count)});
  }
}

void SchemaRules::FillValues(const Task& task, std::vector<const Json*> values) {
  const Conjunction& schemas = task.schemas;
  if ((schemas.types() & schemas.mentioned() & (kArrayType | kObjectType)) != 0) {
    const std::vector<Field> lists = schemas.All("enum");
    (lists.empty() ? schemas.All("const") : lists)
        .front()
        .Refuse("cannot be enforced beside other keywords on objects or arrays");
  }
  for (const Json* value : scalars_.Filter(std::move(values), schemas)) {
    if ((TypeOf(*value) & task.types) != 0 && rules_.ok()) {
      rules_.Add(task.rule, {Literal(Dump(*value))});
    }
  }
}

Rule SchemaRules::Closing(std::string_view bracket) {
  const auto [entry, fresh] = closings_.try_emplace(bracket);
  if (fresh) entry->second = rules_.Spaced(rules_.New({{Literal(bracket)}}));
  return entry->second;
}

absl::StatusOr<std::string> GrammarOfSchema(std::string_view text) {
  ASSIGN_OR_RETURN(const Json json, ParseObject(text, "the schema"));
  absl::Status status;
  Rules rules;
  SchemaRules schemas(rules);
  const Rule root = schemas.Translate(Field(json, status).Member("schema", json));
  schemas.RefuseEmpty();
  RETURN_IF_ERROR(status);
  return rules.Print(root);
}

}  // namespace tandem::server
