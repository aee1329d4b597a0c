#include "server/api/openai/messages.h"

#include <nlohmann/json.hpp>
#include <string>

#include "server/api/validation.h"

namespace tandem::server {
namespace {

size_t CountPartsAndCalls(const Json& messages) {
  size_t count = 0;
  for (const Json& message : messages) {
    for (const char* key : {"content", "tool_calls"}) {
      const auto list = message.find(key);
      if (list != message.end() && list->is_array()) count += list->size();
    }
  }
  return count;
}

// Text parts are joined with line breaks, as vLLM joins them.
std::string ReadContent(const Field& content) {
  if (content.json().is_string()) return std::string(*content.String());
  if (!content.json().is_array()) content.Expect(kExpectedContent);
  std::string joined;
  for (size_t i = 0; i < content.Size() && content.ok(); ++i) {
    const Field type = content.At(i)["type"];
    const Field text = content.At(i)[type.json() == "refusal" ? "refusal" : "text"];
    if (type.json() != "text" && type.json() != "refusal") {
      type.Expect("\"text\" (other content is not supported)");
    }
    if (!text.present()) text.Expect("a string");
    joined.append(i > 0 ? "\n" : "").append(text.String().value_or(""));
  }
  return joined;
}

PastToolCall ReadPastCall(const Field& call) {
  if (call["type"].String().value_or("function") != "function") {
    call["type"].Expect(kExpectedToolCallType);
  }
  const Field arguments = call["function"]["arguments"];
  return {.id = std::string(call["id"].String().value_or("")),
          .name = std::optional<std::string>(call["function"]["name"].String()),
          .arguments = arguments.json().is_object() ? Dump(arguments.json())
                                                    : std::string(arguments.String().value_or(""))};
}

ChatMessage ReadMessage(const Field& fields) {
  ChatMessage message{.field = fields.name()};
  message.role = fields["role"].String();
  for (const char* key : {"function_call", "audio"}) {
    if (!fields[key].json().empty()) fields[key].Refuse("is not supported");
  }
  if (const Field content = fields["content"]; content.present()) {
    message.content = ReadContent(content);
  }
  message.name = fields["name"].String();
  message.reasoning_content = fields["reasoning_content"].String();
  // vLLM's and OpenRouter's clients send reasoning back under this name.
  if (const Field alias = fields["reasoning"];
      alias.json().is_string() && !message.reasoning_content) {
    message.reasoning_content = alias.String();
  }
  message.tool_call_id = fields["tool_call_id"].String();
  message.prefix = fields["prefix"].Bool().value_or(false);
  const Field calls = fields["tool_calls"];
  for (size_t i = 0; i < calls.Size() && calls.ok(); ++i) {
    message.tool_calls.push_back(ReadPastCall(calls.At(i)));
  }
  return message;
}

}  // namespace

std::vector<ChatMessage> ReadMessages(const Field& messages) {
  std::vector<ChatMessage> result;
  const size_t count = messages.Size();
  if (count > 0) {
    messages.Record(CheckChatSize(count, CountPartsAndCalls(messages.json())));
  } else if (messages.present()) {
    messages.Expect(kExpectedMessages);
  }
  for (size_t i = 0; i < count && messages.ok(); ++i) result.push_back(ReadMessage(messages.At(i)));
  return result;
}

}  // namespace tandem::server
