#include "server/api/openai/requests.h"

#include <absl/strings/numbers.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/openai/messages.h"
#include "server/api/openai/unsupported.h"
#include "server/api/validation.h"

namespace tandem::server {
namespace {

// The parsed body. Schemas and tools point into it instead of being copied.
using Document = std::shared_ptr<const Json>;

EmbeddedJson Embed(const Field& field, const Document& document) {
  return {field.name(), field.present() ? Document(document, &field.json()) : nullptr};
}

// These two check only the type. `range` is for the error message.
std::optional<double> ReadNumber(const Field& field, const Range& range) {
  if (field.json().is_number()) return field.json().get<double>();
  if (field.present()) field.Expect(range.ToString());
  return std::nullopt;
}

std::optional<int64_t> ReadWholeNumber(const Field& field, const Range& range) {
  const std::optional<double> number = ReadNumber(field, range);
  if (!number) return std::nullopt;
  if (*number == std::floor(*number) && std::abs(*number) < 0x1p53) {
    return static_cast<int64_t>(*number);
  }
  field.Expect(range.ToString());
  return std::nullopt;
}

std::optional<uint64_t> ReadSeed(const Field& seed) {
  if (seed.json().is_number_integer()) return seed.json().get<uint64_t>();
  if (seed.present()) seed.Expect("a whole number of at most 64 bits");
  return std::nullopt;
}

std::vector<LogitBias> ReadLogitBias(const Field& biases, int vocab_size) {
  std::vector<LogitBias> result;
  if (!biases.json().is_object()) {
    if (biases.present()) biases.Expect("an object that maps token ids to numbers");
    return result;
  }
  for (const auto& [key, value] : biases.json().get_ref<const Json::object_t&>()) {
    LogitBias& entry = result.emplace_back();
    if (!absl::SimpleAtoi(key, &entry.token)) biases.Record(BadLogitBiasKey(key, vocab_size));
    entry.bias = ReadNumber(biases.Member(key, value), kLogitBiasRange);
    if (!biases.ok()) break;
  }
  return result;
}

void ReadLogprobFields(const Field& body, bool chat, SamplingParams& params) {
  const Field logprobs = body["logprobs"];
  if (chat) {
    params.top_logprobs = ReadWholeNumber(body["top_logprobs"], kTopLogprobsRange);
    params.logprobs = logprobs.Bool().value_or(false);
  } else if (logprobs.json() != false) {
    params.top_logprobs = ReadWholeNumber(logprobs, kTopLogprobsRange);
    params.logprobs = params.top_logprobs.has_value();
  }
}

void ReadStop(const Field& stop, SamplingParams& params) {
  if (stop.json().is_string()) {
    params.stop.emplace_back(*stop.String());
    params.stop_is_list = false;
    return;
  }
  if (stop.present() && !stop.json().is_array()) stop.Expect("a string or a list of strings");
  for (size_t i = 0; i < stop.Size() && stop.ok(); ++i) {
    params.stop.emplace_back(stop.At(i).String().value_or(""));
  }
}

SamplingParams ReadSampling(const Field& body, bool chat, int vocab_size) {
  SamplingParams params{
      .n = ReadWholeNumber(body["n"], kChoicesRange),
      .temperature = ReadNumber(body["temperature"], kTemperatureRange),
      .top_k = ReadWholeNumber(body["top_k"], kTopKRange),
      .top_p = ReadNumber(body["top_p"], kProbabilityRange),
      .min_p = ReadNumber(body["min_p"], kProbabilityRange),
      .repetition_penalty = ReadNumber(body["repetition_penalty"], kRepetitionPenaltyRange),
      .presence_penalty = ReadNumber(body["presence_penalty"], kPenaltyRange),
      .frequency_penalty = ReadNumber(body["frequency_penalty"], kPenaltyRange),
      .seed = ReadSeed(body["seed"]),
      .logit_bias = ReadLogitBias(body["logit_bias"], vocab_size),
      .max_tokens = ReadWholeNumber(body["max_tokens"], MaxTokensRange(chat)),
      .max_completion_tokens =
          ReadWholeNumber(body["max_completion_tokens"], kMaxCompletionTokensRange),
      .stop_token_ids = ReadTokenIds(body["stop_token_ids"], vocab_size),
      .ignore_eos = body["ignore_eos"].Bool().value_or(false),
      .skip_special_tokens = body["skip_special_tokens"].Bool().value_or(true)};
  params.min_tokens = ReadWholeNumber(body["min_tokens"], MinTokensRange(params));
  ReadLogprobFields(body, chat, params);
  ReadStop(body["stop"], params);
  if (const Field best_of = body["best_of"];
      best_of.present() && best_of.json() != 1 && best_of.json() != params.n.value_or(1)) {
    best_of.Refuse("is not supported, other than as n");
  }
  return params;
}

Tool ReadTool(const Field& fields, const Document& document) {
  const Field type = fields["type"];
  if (type.present() && type.json() != "function") type.Expect(kExpectedToolType);
  const Field function = fields["function"];
  Tool tool{.field = function.name(), .definition = Embed(fields, document).value};
  tool.name = function["name"].String();
  // Only its type is checked here. The template reads it from the definition.
  function["description"].String();
  tool.strict = function["strict"].Bool().value_or(false);
  const Field parameters = function["parameters"];
  if (parameters.present() && !parameters.json().is_object()) parameters.Expect("an object");
  tool.parameters = Embed(parameters, document);
  return tool;
}

ToolOptions ReadToolOptions(const Field& body, const Document& document) {
  ToolOptions options;
  const Field tools = body["tools"];
  for (size_t i = 0; i < tools.Size(kMaxTools) && tools.ok(); ++i) {
    options.tools.push_back(ReadTool(tools.At(i), document));
  }
  options.parallel_calls = body["parallel_tool_calls"].Bool().value_or(true);
  const Field choice = body["tool_choice"];
  if (choice.json().is_object()) {
    if (choice["type"].json() != "function") choice["type"].Expect(kExpectedToolCallType);
    const Field name = choice["function"]["name"];
    if (name.present() && !name.json().is_string()) name.Expect(kExpectedChosenTool);
    options.choice = ToolOptions::Choice::kNamed;
    options.chosen_name = name.String();
  } else if (choice.json() == "none") {
    options.choice = ToolOptions::Choice::kNone;
  } else if (choice.json() == "required") {
    options.choice = ToolOptions::Choice::kRequired;
  } else if (choice.present() && choice.json() != "auto") {
    choice.Expect(R"("none", "auto", "required" or an object that names a function)");
  }
  return options;
}

ResponseFormat ReadResponseFormat(const Field& format, const Document& document) {
  const Field type = format["type"];
  const Field wrapper = format["json_schema"];
  if (type.json() == "json_object") {
    // Some servers take a schema here. To ignore it would give answers that do not follow it.
    if (format["schema"].present()) format["schema"].Refuse("must be within json_schema");
    return {ResponseFormat::Type::kJsonObject, Embed(wrapper["schema"], document)};
  }
  if (type.json() == "json_schema") {
    // Only its type is checked, since a schema is always enforced.
    wrapper["strict"].Bool();
    return {ResponseFormat::Type::kJsonSchema, Embed(wrapper["schema"], document)};
  }
  if (!format.json().empty() && type.json() != "text") type.Expect(kExpectedFormatType);
  return {};
}

ChatInput ReadChatInput(const Field& body, const Document& document) {
  ChatInput chat{.template_kwargs = Embed(body["chat_template_kwargs"], document)};
  chat.thinking = body["enable_thinking"].Bool();
  // Clients of Qwen's API send that field to every model.
  chat.thinking_is_hint = !body["thinking"].present();
  if (const Field thinking = body["thinking"]; thinking.present()) {
    const Field type = thinking["type"];
    if (type.json() != "enabled" && type.json() != "disabled") type.Expect(kExpectedThinkingType);
    chat.thinking = type.json() == "enabled";
  }
  chat.reasoning_effort = body["reasoning_effort"].String();
  chat.continue_final_message = body["continue_final_message"].Bool().value_or(false);
  chat.add_generation_prompt = body["add_generation_prompt"].Bool();
  chat.messages = ReadMessages(body["messages"]);
  return chat;
}

// `prompt` is text, a list of token ids, or a list of either.
std::vector<RawPrompt> ReadRawPrompts(const Field& prompt, int vocab_size) {
  if (!prompt.present()) return {};
  const Json& value = prompt.json();
  const bool several =
      value.is_array() && !value.empty() && (value[0].is_string() || value[0].is_array());
  std::vector<RawPrompt> prompts(several ? prompt.Size(kMaxChoices) : 1);
  for (size_t i = 0; i < prompts.size() && prompt.ok(); ++i) {
    const Field one = several ? prompt.At(i) : prompt;
    prompts[i].field = one.name();
    if (one.json().is_string()) {
      prompts[i].content = std::string(*one.String());
    } else {
      if (!one.json().is_array()) one.Expect(kExpectedPrompt);
      prompts[i].content = ReadTokenIds(one, vocab_size);
    }
  }
  return prompts;
}

void ReadInput(const Field& body, const Document& document, bool chat, int vocab_size,
               GenerateRequest& request) {
  request.add_special_tokens = body["add_special_tokens"].Bool();
  if (chat) {
    request.input = ReadChatInput(body, document);
  } else {
    request.input = ReadRawPrompts(body["prompt"], vocab_size);
  }
}

absl::StatusOr<Document> ParseDocument(std::string_view text) {
  ASSIGN_OR_RETURN(Json json, ParseObject(text));
  return std::make_shared<const Json>(std::move(json));
}

}  // namespace

absl::Status ReadCompletionRequest(std::string_view text, bool chat, int vocab_size,
                                   GenerateRequest& request) {
  ASSIGN_OR_RETURN(const Document document, ParseDocument(text));
  absl::Status status;
  const Field body(*document, status);
  request.model = body["model"].String().value_or("");
  RefuseUnsupported(body);
  request.sampling = ReadSampling(body, chat, vocab_size);
  request.cache_salt = body["cache_salt"].String().value_or("");
  request.echo = body["echo"].Bool().value_or(false);
  request.stream = body["stream"].Bool().value_or(false);
  request.include_usage = body["stream_options"]["include_usage"].Bool().value_or(false);
  request.usage_in_every_chunk =
      body["stream_options"]["continuous_usage_stats"].Bool().value_or(false);
  request.tools = ReadToolOptions(body, document);
  ReadInput(body, document, chat, vocab_size, request);
  request.response_format = ReadResponseFormat(body["response_format"], document);
  return status;
}

absl::Status ReadTokenizeRequest(std::string_view text, int vocab_size, GenerateRequest& request) {
  ASSIGN_OR_RETURN(const Document document, ParseDocument(text));
  absl::Status status;
  const Field body(*document, status);
  request.model = body["model"].String().value_or("");
  const bool chat = body["messages"].present();
  if (chat == body["prompt"].present()) {
    body.Record(InvalidArgument("the request must have either prompt or messages"));
  }
  RefuseUnsupported(body);
  if (chat) request.tools = ReadToolOptions(body, document);
  ReadInput(body, document, chat, vocab_size, request);
  return status;
}

}  // namespace tandem::server
