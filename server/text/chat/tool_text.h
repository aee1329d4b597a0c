// Writes tools, calls and results as text, for chat templates that do not render them.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "server/text/chat/tool_format.h"

namespace tandem::text {

// Returns text for the system message. `tools` is a list as in OpenAI's API.
std::string DescribeTools(const nlohmann::ordered_json& tools, const ToolFormat& format);

// Moves each assistant message's `tool_calls` into its content, in `format`. Tool results become
// messages with the role `tool_response` in Granite's format, and otherwise user messages as in
// Qwen's template.
void InlineCalls(const ToolFormat& format, nlohmann::ordered_json& messages);

}  // namespace tandem::text
