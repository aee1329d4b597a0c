#include "server/text/chat/dialect.h"

#include <nlohmann/json.hpp>
#include <string>
#include <utility>

namespace tandem::text {
namespace {

using OrderedJson = nlohmann::ordered_json;

constexpr std::string_view kProbeName = "probe_tool";
constexpr std::string_view kProbeDescription = "Probes.";
constexpr std::string_view kProbeArguments = R"({"probe": 1})";

bool Has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

OrderedJson ProbeVariables() {
  return {{"messages", OrderedJson::array({{{"role", "user"}, {"content", "Hi"}}})},
          {"add_generation_prompt", true}};
}

// Returns an empty string if the template fails.
std::string RenderProbe(const ChatTemplate& chat_template, const OrderedJson& variables) {
  return chat_template.Render(variables).value_or("");
}

std::string RenderCall(const ChatTemplate& chat_template, OrderedJson content,
                       bool parsed_arguments) {
  const OrderedJson function = {
      {"name", kProbeName},
      {"description", kProbeDescription},
      {"parameters", {{"type", "object"}, {"properties", OrderedJson::object()}}}};
  const OrderedJson arguments =
      parsed_arguments ? OrderedJson::parse(kProbeArguments) : OrderedJson(kProbeArguments);
  const OrderedJson call = {{"id", "functions.probe_tool:0"},
                            {"type", "function"},
                            {"function", {{"name", kProbeName}, {"arguments", arguments}}}};
  OrderedJson variables = ProbeVariables();
  variables["tools"] = OrderedJson::array({{{"type", "function"}, {"function", function}}});
  variables["messages"].push_back({{"role", "assistant"},
                                   {"content", std::move(content)},
                                   {"tool_calls", OrderedJson::array({call})}});
  return RenderProbe(chat_template, variables);
}

// Renders a call whose arguments are an object (`parsed_arguments`) or JSON text. If it appears in
// a known format, records that in `dialect` and returns true.
bool FindFormat(const ChatTemplate& chat_template, bool parsed_arguments, Dialect& dialect) {
  const std::string with_text = RenderCall(chat_template, "Wait.", parsed_arguments);
  const std::string with_null = RenderCall(chat_template, nullptr, parsed_arguments);
  for (const ToolFormat& format : ToolFormats()) {
    std::string call =
        format.Write(std::string(kProbeName) + (format.syntax == ToolSyntax::kKimi ? ":0" : ""),
                     kProbeArguments);
    // A bare JSON object is not distinctive, so a list is recognized together with its marker.
    if (format.IsJsonList()) call.insert(0, format.calls_begin);
    if (!Has(with_text, call) && !Has(with_null, call)) continue;
    dialect.format = &format;
    dialect.parsed_arguments = parsed_arguments;
    dialect.calls_need_null = !Has(with_text, call);
    dialect.writes_tools = Has(with_text + with_null, kProbeDescription);
    return true;
  }
  return false;
}

// Granite 3's template lists the tools but never renders a call, so its format is recognized by the
// marker in the vocabulary.
bool IsGranite(const ChatTemplate& chat_template, const Tokenizer& tokenizer) {
  return tokenizer.Find(FormatOf(ToolSyntax::kGranite).list_markers[0]).has_value() &&
         Has(RenderCall(chat_template, "Wait.", /*parsed_arguments=*/false), kProbeDescription);
}

std::vector<Token> MarkerTokens(std::string_view markup, const Tokenizer& tokenizer) {
  std::vector<Token> tokens;
  for (size_t at = markup.find('<'); at != std::string::npos; at = markup.find('<', at + 1)) {
    const std::string_view marker = markup.substr(at, markup.find('>', at) + 1 - at);
    if (const std::optional<Token> token = tokenizer.Find(marker)) tokens.push_back(*token);
  }
  return tokens;
}

}  // namespace

Dialect Dialect::Of(const ChatTemplate& chat_template, const Tokenizer& tokenizer) {
  Dialect dialect;
  dialect.writes_calls =
      FindFormat(chat_template, false, dialect) || FindFormat(chat_template, true, dialect);
  if (!dialect.writes_calls && IsGranite(chat_template, tokenizer)) {
    dialect.format = &FormatOf(ToolSyntax::kGranite);
    dialect.writes_tools = true;
  }

  OrderedJson variables = ProbeVariables();
  for (const char* name : kReasoningSwitches) variables[name] = true;
  const std::string on = RenderProbe(chat_template, variables);
  for (const char* name : kReasoningSwitches) variables[name] = false;
  const std::string off = RenderProbe(chat_template, variables);
  dialect.switches_reasoning = on != off;
  dialect.reasons = tokenizer.Find(kEndThink).has_value() || Has(on, kThink) || Has(off, kEndThink);

  const ToolFormat& format = *dialect.format;
  dialect.reasoning_markers = MarkerTokens(fmt::format("{}{}", kThink, kEndThink), tokenizer);
  dialect.call_markers =
      MarkerTokens(fmt::format("{}{}{}{}", format.calls_begin, format.Write("f", "{}"),
                               format.calls_end, format.list_markers[1]),
                   tokenizer);
  return dialect;
}

}  // namespace tandem::text
