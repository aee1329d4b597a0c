#include "server/frontend/template_variables.h"

#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "server/api/validation.h"

namespace tandem::server {
namespace {

constexpr size_t kMaxTemplateKwargs = 1024;
// For the JSON in kwargs, tools and arguments together. A value takes about 600 bytes on its way to
// the template, and at least two tokens in a prompt.
constexpr size_t kMaxTemplateValues = size_t{1} << 17;

size_t CountValues(const Json& json) {
  size_t count = 1;
  if (!json.is_structured()) return count;
  for (const Json& item : json) count += CountValues(item);
  return count;
}

absl::Status CheckValues(size_t values, std::string_view field) {
  if (values <= kMaxTemplateValues) return absl::OkStatus();
  return InvalidArgument("{} takes the chat template's input past {} JSON values", field,
                         kMaxTemplateValues);
}

// Text that is not a JSON object stays text, since a client sends back whatever the model wrote.
// `values` counts the JSON values for the template.
Json ArgumentsVariable(std::string_view text, const text::Dialect& dialect, size_t& values) {
  if (text.empty()) text = "{}";
  if (!dialect.parsed_arguments) return text;
  return ParseObject(text, "", values).value_or(text);
}

absl::StatusOr<Json> TakeMessageVariable(ChatMessage& message, const text::Dialect& dialect,
                                         size_t& values) {
  Json variable = {{"role", message.role == "developer" ? "system" : *message.role}};
  const bool is_null = !message.content && !message.tool_calls.empty() && dialect.takes_null;
  variable["content"] = is_null ? Json() : Json(std::move(message.content).value_or(""));
  if (message.name) variable["name"] = *std::move(message.name);
  if (message.reasoning_content) {
    variable["reasoning_content"] = *std::move(message.reasoning_content);
  }
  if (message.tool_call_id) variable["tool_call_id"] = *std::move(message.tool_call_id);
  if (message.prefix) variable["prefix"] = true;
  for (size_t i = 0; i < message.tool_calls.size(); ++i) {
    const PastToolCall& call = message.tool_calls[i];
    Json function = {{"name", *call.name}};
    function["arguments"] = ArgumentsVariable(call.arguments, dialect, values);
    RETURN_IF_ERROR(
        CheckValues(values, fmt::format("{}.tool_calls[{}].function.arguments", message.field, i)));
    variable["tool_calls"].push_back(
        {{"id", call.id}, {"type", "function"}, {"function", std::move(function)}});
  }
  return variable;
}

// The client's own variables, and `add_generation_prompt`, which may be among them.
absl::StatusOr<Json> ReadKwargs(const ChatInput& chat) {
  absl::Status status;
  const Field kwargs(chat.template_kwargs.value.get(), chat.template_kwargs.field, status);
  for (const char* key : {"messages", "tools", "documents"}) {
    if (kwargs[key].present()) kwargs[key].Refuse("cannot be set there");
  }
  if (kwargs.json().size() > kMaxTemplateKwargs) {
    kwargs.Refuse(fmt::format("has over {} keys", kMaxTemplateKwargs));
  }
  const bool continuing = ContinuationField(chat).has_value();
  const bool add_generation_prompt = chat.add_generation_prompt.value_or(
      kwargs["add_generation_prompt"].Bool().value_or(!continuing));
  RETURN_IF_ERROR(status);
  if (continuing && add_generation_prompt) {
    return InvalidArgument(
        "add_generation_prompt cannot be true when the last message is continued");
  }
  Json variables = kwargs.present() ? kwargs.json() : Json::object();
  variables.erase("tools");
  variables["add_generation_prompt"] = add_generation_prompt;
  return variables;
}

}  // namespace

absl::StatusOr<Json> TakeTemplateVariables(ChatInput& chat, const ToolOptions& tools,
                                           const text::Dialect& dialect) {
  size_t values = chat.template_kwargs.value ? CountValues(*chat.template_kwargs.value) : 0;
  RETURN_IF_ERROR(CheckValues(values, chat.template_kwargs.field));
  ASSIGN_OR_RETURN(Json variables, ReadKwargs(chat));
  if (const std::optional<bool> reasoning = WantsReasoning(chat)) {
    for (const char* name : text::kReasoningSwitches) variables.emplace(name, *reasoning);
  }
  if (chat.reasoning_effort) variables.emplace("reasoning_effort", *chat.reasoning_effort);
  // The model sees all tools, even if tool_choice names one of them.
  if (!CallableTools(tools).empty()) {
    Json& definitions = variables["tools"];
    for (const Tool& tool : tools.tools) {
      values += CountValues(*tool.definition);
      RETURN_IF_ERROR(CheckValues(values, "tools"));
      definitions.push_back(*tool.definition);
    }
  }
  Json& messages = variables["messages"] = Json::array();
  for (ChatMessage& message : chat.messages) {
    ASSIGN_OR_RETURN(messages.emplace_back(), TakeMessageVariable(message, dialect, values));
  }
  return variables;
}

std::optional<bool> WantsReasoning(const ChatInput& chat) {
  if (chat.thinking || !chat.reasoning_effort) return chat.thinking;
  return *chat.reasoning_effort != "none";
}

}  // namespace tandem::server
