#include "server/api/grpc/requests.h"

#include <charconv>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/grpc/struct_json.h"
#include "server/api/validation.h"
#include "server/net/proto_limits.h"
#include "tandem/v1/chat.pb.h"

namespace tandem::server {
namespace {

template <typename T>
std::optional<T> IfSet(bool set, T value) {
  return set ? std::optional<T>(std::move(value)) : std::nullopt;
}

std::optional<std::string> IfNotEmpty(const std::string& text) {
  return IfSet(!text.empty(), text);
}

// The decimal number that the client meant. Widened directly, 0.01F would be less than 0.01.
double ShortestDouble(float value) {
  const std::string text = fmt::format("{}", value);
  double result = value;
  std::from_chars(text.data(), text.data() + text.size(), result);
  return result;
}

std::optional<double> NumberIfSet(bool set, float value) {
  return set ? std::optional(ShortestDouble(value)) : std::nullopt;
}

// A schema travels as text, which keeps its keys in order. `values` counts the request's values.
absl::StatusOr<EmbeddedJson> ParseSchema(const std::string& text, std::string field,
                                         size_t& values) {
  if (text.empty()) return EmbeddedJson{std::move(field)};
  ASSIGN_OR_RETURN(Json schema, ParseObject(text, field, values));
  return EmbeddedJson{std::move(field), std::make_shared<const Json>(std::move(schema))};
}

absl::StatusOr<ResponseFormat> FormatOfProto(const v1::ResponseFormat& proto, size_t& values) {
  ResponseFormat format;
  ASSIGN_OR_RETURN(format.schema, ParseSchema(proto.json_schema().schema(),
                                              "response_format.json_schema.schema", values));
  if (proto.type() == "json_object") {
    format.type = ResponseFormat::Type::kJsonObject;
  } else if (proto.type() == "json_schema") {
    format.type = ResponseFormat::Type::kJsonSchema;
  } else if (proto.type() != "text" && (!proto.type().empty() || proto.has_json_schema())) {
    return UnexpectedText("response_format.type", kExpectedFormatType, IfNotEmpty(proto.type()));
  }
  return format;
}

// Reads the fields that both request messages have.
template <typename Proto>
absl::Status ReadCommonFields(const Proto& proto, size_t& values, GenerateRequest& request) {
  request.model = proto.model();
  request.sampling = {
      .n = IfSet(proto.has_n(), proto.n()),
      .temperature = NumberIfSet(proto.has_temperature(), proto.temperature()),
      .top_k = IfSet(proto.has_top_k(), proto.top_k()),
      .top_p = NumberIfSet(proto.has_top_p(), proto.top_p()),
      .min_p = NumberIfSet(proto.has_min_p(), proto.min_p()),
      .repetition_penalty = NumberIfSet(proto.has_repetition_penalty(), proto.repetition_penalty()),
      .presence_penalty = NumberIfSet(proto.has_presence_penalty(), proto.presence_penalty()),
      .frequency_penalty = NumberIfSet(proto.has_frequency_penalty(), proto.frequency_penalty()),
      .seed = IfSet(proto.has_seed(), static_cast<uint64_t>(proto.seed())),
      .max_tokens = IfSet(proto.has_max_tokens(), proto.max_tokens()),
      .min_tokens = IfSet(proto.has_min_tokens(), proto.min_tokens()),
      .stop = {proto.stop().begin(), proto.stop().end()},
      .stop_token_ids = {proto.stop_token_ids().begin(), proto.stop_token_ids().end()},
      .ignore_eos = proto.ignore_eos(),
      .skip_special_tokens = !proto.has_skip_special_tokens() || proto.skip_special_tokens()};
  for (const auto& [token, bias] : proto.logit_bias()) {
    request.sampling.logit_bias.push_back({token, ShortestDouble(bias)});
  }
  request.cache_salt = proto.cache_salt();
  request.include_usage = proto.stream_options().include_usage();
  ASSIGN_OR_RETURN(request.response_format, FormatOfProto(proto.response_format(), values));
  return absl::OkStatus();
}

absl::StatusOr<Tool> ToolOfProto(const v1::Tool& proto, int index, size_t& values) {
  if (!proto.type().empty() && proto.type() != "function") {
    return UnexpectedText(fmt::format("tools[{}].type", index), kExpectedToolType, proto.type());
  }
  const v1::Tool::Function& given = proto.function();
  Tool tool{.field = fmt::format("tools[{}].function", index),
            .name = IfNotEmpty(given.name()),
            .strict = given.strict()};
  ASSIGN_OR_RETURN(tool.parameters,
                   ParseSchema(given.parameters(), tool.field + ".parameters", values));
  Json definition = Json::object();
  if (!proto.type().empty()) definition["type"] = proto.type();
  Json& function = definition["function"] = {{"name", given.name()}};
  if (!given.description().empty()) function["description"] = given.description();
  if (tool.parameters.value != nullptr) function["parameters"] = *tool.parameters.value;
  if (given.has_strict()) function["strict"] = given.strict();
  tool.definition = std::make_shared<const Json>(std::move(definition));
  return tool;
}

absl::StatusOr<ToolOptions> ToolOptionsOfProto(const v1::ChatCompletionRequest& proto,
                                               size_t& values) {
  RETURN_IF_ERROR(CheckCount("tools", proto.tools_size(), kMaxTools));
  ToolOptions options{.parallel_calls =
                          !proto.has_parallel_tool_calls() || proto.parallel_tool_calls()};
  for (int i = 0; i < proto.tools_size(); ++i) {
    ASSIGN_OR_RETURN(options.tools.emplace_back(), ToolOfProto(proto.tools(i), i, values));
  }
  const std::string& choice = proto.tool_choice();
  if (choice == "none") {
    options.choice = ToolOptions::Choice::kNone;
  } else if (choice == "required") {
    options.choice = ToolOptions::Choice::kRequired;
  } else if (!choice.empty() && choice != "auto") {
    options.choice = ToolOptions::Choice::kNamed;
    options.chosen_name = choice;
  }
  return options;
}

absl::StatusOr<ChatMessage> MessageOfProto(const v1::ChatMessage& proto, int index) {
  ChatMessage message{
      .field = fmt::format("messages[{}]", index),
      .role = IfNotEmpty(proto.role()),
      .content = IfSet(proto.has_content(), proto.content()),
      .name = IfNotEmpty(proto.name()),
      .reasoning_content = IfSet(proto.has_reasoning_content(), proto.reasoning_content()),
      .tool_call_id = IfNotEmpty(proto.tool_call_id()),
      .prefix = proto.prefix()};
  for (const v1::ToolCall& call : proto.tool_calls()) {
    if (!call.type().empty() && call.type() != "function") {
      return UnexpectedText(
          fmt::format("{}.tool_calls[{}].type", message.field, message.tool_calls.size()),
          kExpectedToolCallType, call.type());
    }
    message.tool_calls.push_back(
        {call.id(), IfNotEmpty(call.function().name()), call.function().arguments()});
  }
  return message;
}

absl::StatusOr<ChatInput> ChatInputOfProto(const v1::ChatCompletionRequest& proto) {
  ChatInput chat{.template_kwargs = {"chat_template_kwargs"},
                 .add_generation_prompt =
                     IfSet(proto.has_add_generation_prompt(), proto.add_generation_prompt()),
                 .continue_final_message = proto.continue_final_message(),
                 .reasoning_effort = IfNotEmpty(proto.reasoning_effort())};
  if (proto.has_chat_template_kwargs()) {
    chat.template_kwargs.value =
        std::make_shared<const Json>(JsonOfStruct(proto.chat_template_kwargs()));
  }
  if (proto.has_thinking()) {
    const std::string& type = proto.thinking().type();
    if (type != "enabled" && type != "disabled") {
      return UnexpectedText("thinking.type", kExpectedThinkingType, IfNotEmpty(type));
    }
    chat.thinking = type == "enabled";
  }
  size_t calls = 0;
  for (const v1::ChatMessage& message : proto.messages()) calls += message.tool_calls_size();
  RETURN_IF_ERROR(CheckChatSize(proto.messages_size(), calls));
  for (int i = 0; i < proto.messages_size(); ++i) {
    ASSIGN_OR_RETURN(chat.messages.emplace_back(), MessageOfProto(proto.messages(i), i));
  }
  return chat;
}

}  // namespace

absl::Status ReadChatProto(std::span<const uint8_t> bytes, GenerateRequest& request) {
  v1::ChatCompletionRequest proto;
  ASSIGN_OR_RETURN(size_t values, DecodeWithinLimits(bytes, proto));
  RETURN_IF_ERROR(ReadCommonFields(proto, values, request));
  SamplingParams& sampling = request.sampling;
  sampling.max_completion_tokens =
      IfSet(proto.has_max_completion_tokens(), proto.max_completion_tokens());
  sampling.logprobs = proto.logprobs();
  sampling.top_logprobs = IfSet(proto.has_top_logprobs(), proto.top_logprobs());
  ASSIGN_OR_RETURN(request.tools, ToolOptionsOfProto(proto, values));
  ASSIGN_OR_RETURN(request.input, ChatInputOfProto(proto));
  return absl::OkStatus();
}

absl::Status ReadCompletionProto(std::span<const uint8_t> bytes, GenerateRequest& request) {
  v1::CompletionRequest proto;
  ASSIGN_OR_RETURN(size_t values, DecodeWithinLimits(bytes, proto));
  RETURN_IF_ERROR(ReadCommonFields(proto, values, request));
  request.sampling.logprobs = proto.has_logprobs();
  request.sampling.top_logprobs = IfSet(proto.has_logprobs(), proto.logprobs());
  request.add_special_tokens = IfSet(proto.has_add_special_tokens(), proto.add_special_tokens());
  request.echo = proto.echo();
  if (proto.prompt_size() > 0 && proto.prompt_token_ids_size() > 0) {
    return InvalidArgument("the request must have either prompt or prompt_token_ids");
  }
  RETURN_IF_ERROR(
      CheckCount("prompt", proto.prompt_size() + proto.prompt_token_ids_size(), kMaxChoices));
  auto& prompts = request.input.emplace<std::vector<RawPrompt>>();
  const auto next_field = [&] { return fmt::format("prompt[{}]", prompts.size()); };
  for (std::string& text : *proto.mutable_prompt()) {
    prompts.push_back({next_field(), std::move(text)});
  }
  for (const auto& prompt : proto.prompt_token_ids()) {
    prompts.push_back({next_field(), std::vector<Token>(prompt.ids().begin(), prompt.ids().end())});
  }
  return absl::OkStatus();
}

}  // namespace tandem::server
