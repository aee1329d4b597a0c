#include "server/grammar/document.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "server/grammar/dialects.h"

namespace tandem::server {
namespace {

constexpr size_t kStepsPerCopiedValue = 4;

}  // namespace

size_t CountValues(const Json& value) {
  if (value.is_string()) return 1 + value.get_ref<const std::string&>().size() / 64;
  size_t count = 1;
  if (!value.is_structured()) return count;
  for (auto part = value.begin(); part != value.end() && count <= kMaxSchemaValues; ++part) {
    count += CountValues(*part) + (value.is_object() ? part.key().size() / 64 : 0);
  }
  return count;
}

SchemaDocument::SchemaDocument(const Field& schema, Budget& steps)
    : root(&schema.json(), schema.name(), status), steps(steps) {}

SchemaDocument::~SchemaDocument() = default;

Field SchemaDocument::Standard(const Field& schema) {
  const Json& json = schema.json();
  if (!json.is_object() || !status.ok() || !steps.ok()) return schema;
  const auto [entry, fresh] = standard_.try_emplace(&json, &json);
  if (fresh && HasDialect(json)) {
    Json rewritten = json;
    // The top may have one, and the copy is not the top.
    if (&json == &root.json()) rewritten.erase("$id");
    steps.Spend(kStepsPerCopiedValue * CountValues(json));
    Standardize(rewritten);
    entry->second = &Keep(std::move(rewritten), schema).json();
  }
  return entry->second == &json ? schema : Field(entry->second, schema.name(), status);
}

Field SchemaDocument::Keep(Json schema, const Field& origin) {
  steps.Spend(kStepsPerCopiedValue * CountValues(schema));
  const Json* kept = kept_.emplace_back(std::make_unique<Json>(std::move(schema))).get();
  standard_.emplace(kept, kept);
  return {kept, origin.name(), status};
}

}  // namespace tandem::server
