#pragma once

#include <nlohmann/json_fwd.hpp>

#include "server/text/chat/dialect.h"

namespace tandem::text {

// Gives a conversation's earlier tool calls and results the order, the ids and the form that the
// template needs. `messages` is as in RenderConversation.
void FitPastCalls(const Dialect& dialect, nlohmann::ordered_json& messages);

}  // namespace tandem::text
