#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "server/grammar/rules.h"
#include "server/json/fields.h"

namespace tandem::server {

inline constexpr size_t kMaxSchemaValues = 50'000;

// How many JSON values `value` holds, as far as kMaxSchemaValues and a little beyond. A string
// counts as one more for each 64 bytes.
size_t CountValues(const Json& value);

// One schema of a request, with the schemas that are made while it is translated. The Fields that
// come from it leave their errors in `status`.
class SchemaDocument {
 public:
  // The JSON of `schema` must outlive this.
  SchemaDocument(const Field& schema, Budget& steps);
  ~SchemaDocument();
  SchemaDocument(const SchemaDocument&) = delete;
  SchemaDocument& operator=(const SchemaDocument&) = delete;

  // `schema` in the terms of standard JSON Schema. Equal places give equal places.
  Field Standard(const Field& schema);
  // Stores a schema that the request does not have. Errors call it by the name of `origin`.
  Field Keep(Json schema, const Field& origin);

  absl::Status status;
  // What `$ref` points into.
  const Field root;
  Budget& steps;
  // The schemas that have been checked, with CheckKeywords' result once it has returned.
  std::map<const Json*, std::optional<int>> checked;

 private:
  std::deque<std::unique_ptr<const Json>> kept_;
  std::map<const Json*, const Json*> standard_;
};

}  // namespace tandem::server
