// Schemas also come from OpenAPI, Gemini, pydantic, zod and the early drafts of JSON Schema, which
// have keywords and spellings of their own. Ignoring those would forbid valid answers or allow
// invalid ones, so each schema is first rewritten in the standard's terms.
#pragma once

#include "server/json/json.h"

namespace tandem::server {

// Whether Standardize might change `schema`, which must be an object. This is quick.
bool HasDialect(const Json& schema);

// Rewrites one schema object, and not the schemas within it. A keyword with a value that makes no
// sense is left as it is, to be refused when it is read.
void Standardize(Json& schema);

}  // namespace tandem::server
