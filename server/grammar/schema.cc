#include "server/grammar/schema.h"

#include <nlohmann/json.hpp>

namespace tandem::server {

Rule SchemaRules::Translate(const Field& schema, Types types) {
  if (CountValues(schema.json()) > kMaxSchemaValues) {
    schema.Refuse(
        fmt::format("is too large: the most is {} JSON values, with one for each 64 bytes of text",
                    kMaxSchemaValues));
  }
  if (!schema.ok()) return rules_.New();
  SchemaDocument& document = documents_.emplace_back(schema, rules_.steps());
  Conjunction top(document);
  top.Add(document.root);
  const Rule root = RuleOf(top, types);
  for (; !tasks_.empty(); tasks_.pop_front()) {
    if (document.status.ok() && rules_.ok()) Fill(tasks_.front());
  }
  schema.Record(document.status);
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
  if ((task.types & schemas.types()) == 0) return;
  if (const auto owner = schemas.TakeChoice("anyOf")) return FillChoice(task, *owner, false);
  if (const auto owner = schemas.TakeChoice("oneOf")) return FillChoice(task, *owner, true);
  if (auto values = schemas.Values()) return FillValues(task, *std::move(values));
  const Types types = schemas.WrittenTypes(task.types);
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
