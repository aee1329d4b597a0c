// Adapts a conversation to what its chat template supports, and renders it.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "server/text/chat/dialect.h"
#include "server/text/chat/reply_parser.h"

namespace tandem::text {

struct ChatPrompt {
  // A marked string (marked_text.h).
  std::string text;
  Opening opening = Opening::kContent;
};

// `variables` is as in ChatTemplate::Render. Each message's content is a string, or null beside
// calls if the dialect takes that. The calls' arguments have the form that the dialect takes. With
// `continuing`, the prompt ends within the last message, which is the assistant's.
absl::StatusOr<ChatPrompt> RenderConversation(const ChatTemplate& chat_template,
                                              const Dialect& dialect,
                                              nlohmann::ordered_json variables, bool continuing);

}  // namespace tandem::text
