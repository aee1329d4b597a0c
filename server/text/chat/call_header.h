// Parses a tool call's header: the text before its arguments, which names the function. White
// space between the header's parts is ignored.
#pragma once

#include <optional>
#include <span>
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

// Kimi names a function within an id, `functions.NAME:3`, and sometimes imitates ids that it has
// seen elsewhere, such as `functions_NAME_3`. If the call's name is not among `names`, but just one
// of them fits it in that way, the call gets that name and loses its id.
void CorrectKimiName(std::span<const std::string> names, ToolCall& call);

}  // namespace tandem::text
