// A chat's messages and the other variables of its template. Errors are left in the Field's status.
#pragma once

#include <optional>

#include "server/json/fields.h"
#include "server/text/chat/dialect.h"

namespace tandem::server {

// As text::RenderConversation takes them. `tools` is null if the model is to see none.
Json ReadTemplateVariables(const Field& request, const Json& tools, const text::Dialect& dialect);

// Whether the answer goes on with the last message.
bool ReadContinuing(const Field& request);

// Whether `thinking` or `reasoning_effort` asks for reasoning or against it.
std::optional<bool> ReadThinking(const Field& request);

}  // namespace tandem::server
