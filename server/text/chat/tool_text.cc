#include "server/text/chat/tool_text.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "server/text/marked_text.h"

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

std::string WriteCall(const ToolFormat& format, const OrderedJson& call) {
  const OrderedJson& function = call.at("function");
  const std::string name = format.syntax == ToolSyntax::kKimi
                               ? call.at("id").get<std::string>().substr(format.before_name.size())
                               : function.at("name").get<std::string>();
  std::string arguments;
  if (const OrderedJson& given = function.at("arguments"); given.is_string()) {
    arguments = given;
  } else {
    AppendSpaced(given, arguments);
  }
  return format.Write(AsClientText(name), AsClientText(arguments));
}

}  // namespace

std::string WriteTurn(const ToolFormat& format, const OrderedJson& message) {
  std::string text =
      message.at("content").is_null() ? "" : message.at("content").get<std::string>();
  if (!message.contains("tool_calls")) return text;
  // A format with no opening marker separates text from the first call as it separates two calls.
  std::string_view before =
      format.calls_begin.empty() && !text.empty() ? format.joint : format.calls_begin;
  for (const OrderedJson& call : message.at("tool_calls")) {
    text += std::exchange(before, format.joint);
    text += WriteCall(format, call);
  }
  return text.append(format.calls_end);
}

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
  const std::string example =
      fmt::format("{}{}{}{}", format.calls_begin, format.Write(name, "tool_call_arguments"),
                  format.joint.empty() ? "{additional_tool_calls}" : "", format.calls_end);
  return text + fmt::format(
                    "IMPORTANT: {}:\n{}\n\nWhere:\n"
                    "- `tool_call_name` must be an exact match to one of the available tools\n"
                    "- `tool_call_arguments` must be valid JSON that strictly follows the tool's "
                    "Parameters Schema\n- For multiple tool calls, {}",
                    kToolInstruction, AsMarkup(example),
                    format.joint.empty() ? "chain them directly without separators or spaces"
                                         : "begin each on a new line");
}

void InlineCalls(const ToolFormat& format, OrderedJson& messages) {
  OrderedJson plain = OrderedJson::array();
  bool after_result = false;
  for (OrderedJson& message : messages) {
    const bool result = message["role"] == "tool";
    if (message.contains("tool_calls")) {
      message["content"] = WriteTurn(format, message);
      message.erase("tool_calls");
    }
    if (result && format.syntax == ToolSyntax::kGranite) {
      message["role"] = "tool_response";
    }
    if (!result || format.syntax != ToolSyntax::kQwen) {
      plain.push_back(std::move(message));
    } else {
      if (!after_result) plain.push_back({{"role", "user"}, {"content", ""}});
      plain.back()["content"].get_ref<std::string&>() += fmt::format(
          "{}{}\n{}\n{}", after_result ? "\n" : "", AsMarkup("<tool_response>"),
          message["content"].get_ref<const std::string&>(), AsMarkup("</tool_response>"));
    }
    after_result = result;
  }
  messages = std::move(plain);
}

}  // namespace tandem::text
