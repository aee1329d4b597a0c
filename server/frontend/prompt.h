#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "server/api/request.h"
#include "server/frontend/served_model.h"
#include "server/text/chat/reply_parser.h"

namespace tandem::server {

struct TokenizedPrompt {
  bool starts_in_reasoning() const {
    return opening == text::Opening::kReasoning || opening == text::Opening::kMidReasoning;
  }

  std::vector<Token> tokens;
  text::Opening opening = text::Opening::kContent;
  // Only for a raw prompt that came as text.
  std::optional<std::string> text;
  bool add_special = false;
};

// Renders and tokenizes a validated request's chat, or tokenizes each of its raw prompts. In a
// chat, a control token that the client typed is plain text; in a raw prompt, it is that token. It
// moves the input's text out of `request`. Text that is far too long for `context` tokens is
// refused before all of it has been tokenized. Returns Cancelled soon after `stop` is requested.
absl::StatusOr<std::vector<TokenizedPrompt>> TokenizePrompts(GenerateRequest& request,
                                                             const ServedModel& model,
                                                             std::optional<int> context,
                                                             const std::stop_token& stop = {});

}  // namespace tandem::server
