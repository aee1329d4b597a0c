#pragma once

#include <optional>

#include "server/api/request.h"
#include "server/text/chat/dialect.h"

namespace tandem::server {

// Returns the chat template's variables, as text::RenderConversation takes them, for a request that
// has been validated. It moves the messages' text out of `chat`.
absl::StatusOr<Json> TakeTemplateVariables(ChatInput& chat, const ToolOptions& tools,
                                           const text::Dialect& dialect);

// Whether the chat asks for reasoning, or against it.
std::optional<bool> WantsReasoning(const ChatInput& chat);

}  // namespace tandem::server
