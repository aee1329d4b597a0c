// What each keyword of JSON Schema is to the router. Errors are left in the Fields' status.
#pragma once

#include <optional>
#include <string_view>

#include "server/grammar/conjunction.h"

namespace tandem::server {

// The types that a keyword restricts. 0 for one that restricts none, or that is not about a type.
Types TypesOfKeyword(std::string_view keyword);
// False for annotations, unknown words, `$ref` and `allOf`.
bool RestrictsItself(std::string_view keyword);

// The types that the value of `type` names.
Types ReadTypes(const Field& type);

// The schema that a `$ref` points to.
std::optional<Field> Resolve(const Field& reference, SchemaDocument& document);

// Refuses what cannot be enforced in `schema` and in all that applies to the same value, and a
// reference that leads back to itself there. Returns how many levels of those there are.
int CheckKeywords(const Field& written, SchemaDocument& document, int depth = 0);

}  // namespace tandem::server
