#include "server/text/chat/probes.h"

#include <nlohmann/json.hpp>
#include <utility>

namespace tandem::text::probes {
namespace {

using OrderedJson = nlohmann::ordered_json;

std::string CallId(int number) { return fmt::format("functions.{}:{}", kName, number); }

}  // namespace

int Count(std::string_view text, std::string_view part) {
  int count = 0;
  for (size_t at = text.find(part); at < text.size(); at = text.find(part, at + 1)) ++count;
  return count;
}

OrderedJson Message(std::string_view role, std::string_view content) {
  return {{"role", role}, {"content", content}};
}

OrderedJson Variables(bool with_tool) {
  OrderedJson variables = {{"messages", OrderedJson::array({Message("user", "Hi")})},
                           {"add_generation_prompt", true}};
  if (!with_tool) return variables;
  const OrderedJson function = {
      {"name", kName},
      {"description", kDescription},
      {"parameters", {{"type", "object"}, {"properties", OrderedJson::object()}}}};
  variables["tools"] = OrderedJson::array({{{"type", "function"}, {"function", function}}});
  return variables;
}

OrderedJson Caller(OrderedJson content, bool parsed_arguments, int first, int count) {
  const OrderedJson arguments =
      parsed_arguments ? OrderedJson::parse(kArguments) : OrderedJson(kArguments);
  OrderedJson message = {{"role", "assistant"}, {"content", std::move(content)}};
  for (int number = first; number < first + count; ++number) {
    message["tool_calls"].push_back({{"id", CallId(number)},
                                     {"type", "function"},
                                     {"function", {{"name", kName}, {"arguments", arguments}}}});
  }
  return message;
}

OrderedJson Result(int number) {
  OrderedJson message = Message("tool", ResultText(number));
  message["tool_call_id"] = CallId(number);
  return message;
}

std::string ResultText(int number) { return fmt::format("Result {}.", number); }

std::string Render(const ChatTemplate& chat_template, const OrderedJson& variables) {
  return chat_template.Render(variables).value_or("");
}

}  // namespace tandem::text::probes
