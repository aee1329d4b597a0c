#include "server/api/validation.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "server/text/chat/tool_format.h"

namespace tandem::server {
namespace {

constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 4096;
constexpr size_t kMaxSaltBytes = 1024;
// Messages, their content parts and their tool calls, together.
constexpr size_t kMaxChatItems = size_t{1} << 16;

std::string ExpectedTokenId(int vocab_size) {
  return fmt::format("a token id from 0 to {}", vocab_size - 1);
}

// As JSON and proto JSON spell it.
std::string SpellNumber(double value) {
  if (std::isnan(value)) return R"("NaN")";
  if (std::isinf(value)) return value > 0 ? R"("Infinity")" : R"("-Infinity")";
  return fmt::format("{}", value);
}
std::string SpellNumber(int64_t value) { return std::to_string(value); }

template <typename Number>
bool InRange(const std::optional<Number>& value, const Range& range) {
  return !value || (*value >= range.min && *value <= range.max);
}

template <typename Number>
absl::Status CheckRange(std::string_view field, const std::optional<Number>& value,
                        const Range& range) {
  if (InRange(value, range)) return absl::OkStatus();
  return InvalidArgument("{} must be {}, not {}", field, range.ToString(), SpellNumber(*value));
}

absl::Status CheckBytes(std::string_view field, std::string_view text, size_t max) {
  if (text.size() <= max) return absl::OkStatus();
  return InvalidArgument("{} has {} bytes; the most is {}", field, text.size(), max);
}

absl::Status CheckDistribution(const SamplingParams& params, int vocab_size) {
  RETURN_IF_ERROR(CheckRange("temperature", params.temperature, kTemperatureRange));
  RETURN_IF_ERROR(CheckRange("top_k", params.top_k, kTopKRange));
  RETURN_IF_ERROR(CheckRange("top_p", params.top_p, kProbabilityRange));
  RETURN_IF_ERROR(CheckRange("min_p", params.min_p, kProbabilityRange));
  RETURN_IF_ERROR(
      CheckRange("repetition_penalty", params.repetition_penalty, kRepetitionPenaltyRange));
  RETURN_IF_ERROR(CheckRange("presence_penalty", params.presence_penalty, kPenaltyRange));
  RETURN_IF_ERROR(CheckRange("frequency_penalty", params.frequency_penalty, kPenaltyRange));
  for (const auto& [token, bias] : params.logit_bias) {
    if (token < 0 || token >= vocab_size) return BadLogitBiasKey(std::to_string(token), vocab_size);
    if (!InRange(bias, kLogitBiasRange)) {
      return CheckRange(fmt::format("logit_bias.{}", token), bias, kLogitBiasRange);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSampling(const SamplingParams& params, bool chat, int vocab_size) {
  RETURN_IF_ERROR(CheckDistribution(params, vocab_size));
  RETURN_IF_ERROR(
      CheckRange(chat ? "top_logprobs" : "logprobs", params.top_logprobs, kTopLogprobsRange));
  if (params.top_logprobs > 0 && !params.logprobs) {
    return InvalidArgument("top_logprobs needs logprobs to be true");
  }
  RETURN_IF_ERROR(CheckRange("n", params.n, kChoicesRange));
  RETURN_IF_ERROR(CheckRange("max_tokens", params.max_tokens, MaxTokensRange(chat)));
  RETURN_IF_ERROR(CheckCount("stop", params.stop.size(), kMaxStops));
  for (size_t i = 0; i < params.stop.size(); ++i) {
    const std::string field = params.stop_is_list ? fmt::format("stop[{}]", i) : "stop";
    RETURN_IF_ERROR(CheckBytes(field, params.stop[i], kMaxStopBytes));
  }
  RETURN_IF_ERROR(CheckCount("stop_token_ids", params.stop_token_ids.size(), kMaxStops));
  RETURN_IF_ERROR(CheckTokenIds("stop_token_ids", params.stop_token_ids, vocab_size));
  RETURN_IF_ERROR(
      CheckRange("max_completion_tokens", params.max_completion_tokens, kMaxCompletionTokensRange));
  return CheckRange("min_tokens", params.min_tokens, MinTokensRange(params));
}

absl::Status CheckTools(const ToolOptions& options) {
  std::set<std::string_view> names;
  for (const Tool& tool : options.tools) {
    if (!tool.name || !text::IsToolName(*tool.name)) {
      return UnexpectedText(
          tool.field + ".name",
          fmt::format("1 to {} letters, digits or characters of _-.:/", text::kMaxToolNameBytes),
          tool.name);
    }
    if (!names.insert(*tool.name).second) {
      return InvalidArgument("{}.name is the name of an earlier tool too", tool.field);
    }
  }
  if (options.choice == ToolOptions::Choice::kNamed && CallableTools(options).empty()) {
    return UnexpectedText("tool_choice.function.name", kExpectedChosenTool, options.chosen_name);
  }
  if (options.choice == ToolOptions::Choice::kRequired && options.tools.empty()) {
    return InvalidArgument("tool_choice requires a call, and there are no tools");
  }
  return absl::OkStatus();
}

absl::Status CheckMessage(const ChatMessage& message) {
  const std::optional<std::string>& role = message.role;
  if (role == "function") {
    return InvalidArgument(R"({}.role "function" is not supported; use "tool")", message.field);
  }
  const bool needs_content = role == "system" || role == "developer" || role == "user";
  if (!needs_content && role != "assistant" && role != "tool") {
    return UnexpectedText(message.field + ".role",
                          R"("system", "developer", "user", "assistant" or "tool")", role);
  }
  if (needs_content && !message.content) {
    return UnexpectedText(message.field + ".content", kExpectedContent, std::nullopt);
  }
  if (!message.tool_calls.empty() && role != "assistant") {
    return InvalidArgument("{}.tool_calls is only for the assistant", message.field);
  }
  for (size_t i = 0; i < message.tool_calls.size(); ++i) {
    if (message.tool_calls[i].name) continue;
    return UnexpectedText(fmt::format("{}.tool_calls[{}].function.name", message.field, i),
                          "a string", std::nullopt);
  }
  return absl::OkStatus();
}

absl::Status CheckChat(const ChatInput& chat) {
  if (chat.messages.empty()) return UnexpectedText("messages", kExpectedMessages, std::nullopt);
  const ChatMessage& last = chat.messages.back();
  if (const std::optional<std::string> field = ContinuationField(chat);
      field && (last.role != "assistant" || !last.tool_calls.empty())) {
    return InvalidArgument("{} needs the last message to be the assistant's, with no tool calls",
                           *field);
  }
  for (const ChatMessage& message : chat.messages) RETURN_IF_ERROR(CheckMessage(message));
  return absl::OkStatus();
}

absl::Status CheckRawPrompts(const std::vector<RawPrompt>& prompts, int vocab_size) {
  if (prompts.empty()) return UnexpectedText("prompt", kExpectedPrompt, std::nullopt);
  for (const RawPrompt& prompt : prompts) {
    if (const auto* tokens = std::get_if<std::vector<Token>>(&prompt.content)) {
      RETURN_IF_ERROR(CheckTokenIds(prompt.field, *tokens, vocab_size));
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string Range::ToString() const {
  return fmt::format("a {}number from {} to {}", whole ? "whole " : "", min, max);
}

Range MaxTokensRange(bool chat) { return {chat ? 1.0 : 0.0, INT_MAX, true}; }

Range MinTokensRange(const SamplingParams& sampling) {
  const int64_t max =
      sampling.max_completion_tokens.value_or(sampling.max_tokens.value_or(INT_MAX));
  return {0, static_cast<double>(max), true};
}

absl::Status Validate(const GenerateRequest& request, int vocab_size) {
  const ChatInput* chat = request.chat();
  RETURN_IF_ERROR(CheckSampling(request.sampling, chat != nullptr, vocab_size));
  RETURN_IF_ERROR(CheckBytes("cache_salt", request.cache_salt, kMaxSaltBytes));
  if (chat != nullptr && request.echo) return InvalidArgument("echo is not supported in a chat");
  RETURN_IF_ERROR(CheckTools(request.tools));
  if (chat != nullptr) {
    RETURN_IF_ERROR(CheckChat(*chat));
  } else {
    if (!CallableTools(request.tools).empty()) return InvalidArgument("tools is only for a chat");
    RETURN_IF_ERROR(CheckRawPrompts(std::get<std::vector<RawPrompt>>(request.input), vocab_size));
  }
  const ResponseFormat& format = request.response_format;
  if (format.type == ResponseFormat::Type::kJsonSchema && format.schema.value == nullptr) {
    return UnexpectedText(format.schema.field, "a JSON schema", std::nullopt);
  }
  return absl::OkStatus();
}

absl::Status CheckChatSize(size_t messages, size_t parts) {
  RETURN_IF_ERROR(CheckCount("messages", messages, kMaxChatItems));
  if (messages + parts <= kMaxChatItems) return absl::OkStatus();
  return InvalidArgument("messages has {} entries with its parts and calls; the most is {}",
                         messages + parts, kMaxChatItems);
}

absl::Status CheckTokenIds(std::string_view field, std::span<const Token> tokens, int vocab_size) {
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= 0 && tokens[i] < vocab_size) continue;
    return InvalidArgument("{}[{}] must be {}, not {}", field, i, ExpectedTokenId(vocab_size),
                           tokens[i]);
  }
  return absl::OkStatus();
}

std::vector<Token> ReadTokenIds(const Field& list, int vocab_size) {
  std::vector<Token> tokens(list.Size());
  for (size_t i = 0; i < tokens.size() && list.ok(); ++i) {
    const Json& id = list.json()[i];
    if (id.is_number_integer() && std::abs(id.get<double>()) <= INT_MAX) {
      tokens[i] = id.get<Token>();
    } else {
      list.At(i).Expect(ExpectedTokenId(vocab_size));
    }
  }
  return tokens;
}

absl::Status UnexpectedText(std::string_view field, std::string_view expected,
                            std::optional<std::string_view> given) {
  if (!given) return InvalidArgument("{} is missing: it must be {}", field, expected);
  return InvalidArgument("{} must be {}, not {}", field, expected, Quote(*given));
}

absl::Status BadLogitBiasKey(std::string_view key, int vocab_size) {
  return InvalidArgument("logit_bias has the key {}, which is not {}", Quote(key),
                         ExpectedTokenId(vocab_size));
}

std::optional<std::string> ContinuationField(const ChatInput& chat) {
  if (chat.messages.back().prefix) return chat.messages.back().field + ".prefix";
  if (chat.continue_final_message) return "continue_final_message";
  return std::nullopt;
}

std::vector<const Tool*> CallableTools(const ToolOptions& options) {
  std::vector<const Tool*> callable;
  if (options.choice == ToolOptions::Choice::kNone) return callable;
  for (const Tool& tool : options.tools) {
    if (options.choice != ToolOptions::Choice::kNamed || tool.name == options.chosen_name) {
      callable.push_back(&tool);
    }
  }
  return callable;
}

}  // namespace tandem::server
