#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/chat/tool_format.h"

namespace tandem::text {

// The part of the reply in which generation starts, given how the prompt ends.
enum class Opening {
  kContent,
  // Before a reply that may begin with <think>.
  kUndecided,
  // Just after <think>.
  kReasoning,
  // Within reasoning that the client has begun.
  kMidReasoning,
  // As kUndecided, but the request or the template asks the model to reason.
  kReasoningExpected,
};

// What the parsers must know of the request and the model.
struct ReplyOptions {
  bool may_open_reasoning() const {
    return opening == Opening::kUndecided || opening == Opening::kReasoningExpected;
  }

  Opening opening = Opening::kContent;
  // If null, calls are not parsed and stay in the content.
  const ToolFormat* tools = nullptr;
  // A call's id is this prefix followed by its index, unless the model wrote one.
  std::string id_prefix;
  bool parallel_calls = true;
  // False if the content is JSON, where a marker inside a string is only text.
  bool calls_after_content = true;
  // As in Dialect. These markers count only where TextStream::Keep has flagged their token.
  std::vector<std::string_view> token_markers;
  // The request's functions, by which a misspelled id of Kimi's is understood. It may be null.
  std::shared_ptr<const std::vector<std::string>> tool_names;
};

}  // namespace tandem::text
