// Parses a tool call's header: the text before its arguments, which names the function. White
// space between the header's parts is ignored.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/text/chat/reply.h"
#include "server/text/chat/tool_format.h"

namespace tandem::text {

// `text` follows `call_begin`. If it ends just where the arguments begin, returns the call's name,
// and its id if the model wrote one.
std::optional<ToolCall> ReadCallHeader(const ToolFormat& format, std::string_view text);

// Parses a whole call that is a JSON object but lacks such a header, because its keys are in
// another order, or its arguments are missing or encoded as a string.
std::optional<ToolCall> ReadCallObject(std::string_view text);

}  // namespace tandem::text
