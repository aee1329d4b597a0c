// Writes tools, calls and results as text, for chat templates that do not render them. The
// texts are marked strings (marked_text.h), in which only the format's own markers are live.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "server/text/chat/tool_format.h"

namespace tandem::text {

// Part of every DescribeTools, by which it is found in a prompt.
inline constexpr std::string_view kToolInstruction =
    "ALWAYS adhere to this exact format for tool use";

// Returns text for the system message. `tools` is a list as in OpenAI's API.
std::string DescribeTools(const nlohmann::ordered_json& tools, const ToolFormat& format);

// Returns an assistant's content, followed by its calls in `format`.
std::string WriteTurn(const ToolFormat& format, const nlohmann::ordered_json& message);

// Moves each assistant message's `tool_calls` into its content, in `format`. Tool results become
// messages with the role `tool_response` in Granite's format, and user messages in Qwen's. Other
// formats are used only with their own templates, which render results.
void InlineCalls(const ToolFormat& format, nlohmann::ordered_json& messages);

}  // namespace tandem::text
