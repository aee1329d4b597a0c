// The typed request. Each protocol's adapter reads its own format into it, once, and the rest of
// the router sees nothing else.
//
// An adapter refuses only what the struct cannot hold, such as a string where a number belongs.
// Ranges, and rules between fields, are checked for all protocols by validation.h. An optional is
// empty if the client left the field out. A member named `field` is the client's own path to that
// part, such as "messages[2]", for error messages.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/token.h"
#include "server/json/json.h"

namespace tandem::server {

// A part of a request that is JSON in every protocol, such as a schema.
struct EmbeddedJson {
  std::string field;
  // Null if the client left it out.
  std::shared_ptr<const Json> value;
};

// A call that the assistant made earlier in the conversation.
struct PastToolCall {
  std::string id;
  std::optional<std::string> name;
  // Normally a JSON object, as text.
  std::string arguments;
};

struct ChatMessage {
  std::string field;
  // "system", "developer", "user", "assistant" or "tool".
  std::optional<std::string> role;
  std::optional<std::string> content;
  std::optional<std::string> name;
  std::optional<std::string> reasoning_content;
  std::optional<std::string> tool_call_id;
  // In the last message, this means the same as ChatInput::continue_final_message.
  bool prefix = false;
  std::vector<PastToolCall> tool_calls;
};

// A conversation, which the chat template turns into one prompt.
struct ChatInput {
  std::vector<ChatMessage> messages;
  EmbeddedJson template_kwargs;
  std::optional<bool> add_generation_prompt;
  bool continue_final_message = false;
  // Either turns reasoning on or off. `thinking` wins.
  std::optional<bool> thinking;
  // Whether `thinking` is dropped, and not refused, if the template has no switch for it.
  bool thinking_is_hint = false;
  std::optional<std::string> reasoning_effort;
};

// A prompt that bypasses the chat template.
struct RawPrompt {
  std::string field;
  std::variant<std::string, std::vector<Token>> content;
};

// A function that the model may call.
struct Tool {
  std::string field;
  std::optional<std::string> name;
  bool strict = false;
  EmbeddedJson parameters;
  // What the chat template prints: {"type": "function", "function": {...}}, with the client's keys
  // in the client's order.
  std::shared_ptr<const Json> definition;
};

struct ToolOptions {
  enum class Choice { kAuto, kNone, kRequired, kNamed };

  std::vector<Tool> tools;
  Choice choice = Choice::kAuto;
  // For kNamed.
  std::optional<std::string> chosen_name;
  bool parallel_calls = true;
};

struct ResponseFormat {
  enum class Type { kText, kJsonObject, kJsonSchema };

  Type type = Type::kText;
  EmbeddedJson schema;
};

struct LogitBias {
  Token token = 0;
  std::optional<double> bias;
};

// docs/requests.md describes each field. The whole numbers are wide enough to hold a wrong value.
struct SamplingParams {
  std::optional<int64_t> n;
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;
  std::optional<uint64_t> seed;
  std::vector<LogitBias> logit_bias;
  bool logprobs = false;
  std::optional<int64_t> top_logprobs;
  std::optional<int64_t> max_tokens;
  std::optional<int64_t> max_completion_tokens;
  std::optional<int64_t> min_tokens;
  std::vector<std::string> stop;
  // False if the client gave one bare string, which errors then name without an index.
  bool stop_is_list = true;
  std::vector<Token> stop_token_ids;
  bool ignore_eos = false;
  bool skip_special_tokens = true;
};

struct GenerateRequest {
  // Empty stands for the served model.
  std::string model;
  std::variant<ChatInput, std::vector<RawPrompt>> input;
  // The default is false for a chat and true for raw prompts.
  std::optional<bool> add_special_tokens;
  SamplingParams sampling;
  ToolOptions tools;
  ResponseFormat response_format;
  // Stands for the API key, and is empty if the router has no keys. No client can choose it.
  std::string cache_owner;
  std::string cache_salt;
  bool echo = false;
  bool stream = false;
  bool include_usage = false;
  bool usage_in_every_chunk = false;

  // Null if the request has raw prompts.
  const ChatInput* chat() const { return std::get_if<ChatInput>(&input); }
};

}  // namespace tandem::server
