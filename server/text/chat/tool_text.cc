#include "server/text/chat/tool_text.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <utility>

namespace tandem::text {
namespace {

using OrderedJson = nlohmann::ordered_json;

// Models are trained on JSON as Python prints it, with a space after each comma and colon.
void AppendSpaced(const OrderedJson& value, std::string& text) {
  bool in_string = false;
  bool escaped = false;
  for (const char byte : value.dump()) {
    text += byte;
    if (!in_string && (byte == ',' || byte == ':')) text += ' ';
    if (byte == '"' && !escaped) in_string = !in_string;
    escaped = !escaped && byte == '\\';
  }
}

void MoveCallsToContent(const ToolFormat& format, OrderedJson& message) {
  if (!message.contains("tool_calls") || message["tool_calls"].empty()) return;
  auto& content = message["content"].get_ref<std::string&>();
  // A format with no opening marker separates text from the first call as it separates two calls.
  std::string_view before =
      format.calls_begin.empty() && !content.empty() ? format.joint : format.calls_begin;
  for (const OrderedJson& call : message["tool_calls"]) {
    const OrderedJson& function = call.at("function");
    content += std::exchange(before, format.joint);
    content += format.Write(function.at("name").get<std::string>(),
                            function.at("arguments").get<std::string>());
  }
  content += format.calls_end;
  message.erase("tool_calls");
}

}  // namespace

// DeepSeek-V3.1 was trained with exactly this wording, so it must not change.
std::string DescribeTools(const OrderedJson& tools, const ToolFormat& format) {
  std::string text = "## Tools\nYou have access to the following tools:\n\n";
  for (const OrderedJson& tool : tools) {
    const OrderedJson& function = tool.at("function");
    const OrderedJson description = function.value("description", OrderedJson());
    text += fmt::format(
        "### {}\nDescription: {}\n\nParameters: ", function.at("name").get<std::string>(),
        description.is_string() ? description.get<std::string>() : "");
    const auto parameters = function.find("parameters");
    if (parameters == function.end() || parameters->is_null()) {
      text += "{}";
    } else {
      AppendSpaced(*parameters, text);
    }
    text += "\n\n";
  }
  const char* name = format.syntax == ToolSyntax::kKimi ? "tool_call_name:0" : "tool_call_name";
  return text +
         fmt::format(
             "IMPORTANT: ALWAYS adhere to this exact format for tool use:\n{}{}{}{}\n\nWhere:\n"
             "- `tool_call_name` must be an exact match to one of the available tools\n"
             "- `tool_call_arguments` must be valid JSON that strictly follows the tool's "
             "Parameters Schema\n- For multiple tool calls, {}",
             format.calls_begin, format.Write(name, "tool_call_arguments"),
             format.joint.empty() ? "{additional_tool_calls}" : "", format.calls_end,
             format.joint.empty() ? "chain them directly without separators or spaces"
                                  : "begin each on a new line");
}

void InlineCalls(const ToolFormat& format, OrderedJson& messages) {
  OrderedJson plain = OrderedJson::array();
  bool after_result = false;
  for (OrderedJson& message : messages) {
    const bool result = message["role"] == "tool";
    if (!result) {
      MoveCallsToContent(format, message);
      plain.push_back(std::move(message));
    } else if (format.syntax == ToolSyntax::kGranite) {
      message["role"] = "tool_response";
      plain.push_back(std::move(message));
    } else {
      if (!after_result) plain.push_back({{"role", "user"}, {"content", ""}});
      plain.back()["content"].get_ref<std::string&>() +=
          fmt::format("{}<tool_response>\n{}\n</tool_response>", after_result ? "\n" : "",
                      message["content"].get_ref<const std::string&>());
    }
    after_result = result;
  }
  messages = std::move(plain);
}

}  // namespace tandem::text
