#include "server/text/chat/dialect.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "server/text/chat/probes.h"

namespace tandem::text {
namespace {

using OrderedJson = nlohmann::ordered_json;

using probes::Has;

std::string RenderCall(const ChatTemplate& chat_template, OrderedJson content,
                       bool parsed_arguments) {
  OrderedJson variables = probes::Variables(/*with_tool=*/true);
  variables["messages"].push_back(probes::Caller(std::move(content), parsed_arguments));
  return probes::Render(chat_template, variables);
}

// Renders a call whose arguments are an object (`parsed_arguments`) or JSON text. If it appears in
// a known format, records that in `dialect` and returns true.
bool FindFormat(const ChatTemplate& chat_template, bool parsed_arguments, Dialect& dialect) {
  const std::string with_text = RenderCall(chat_template, "Wait.", parsed_arguments);
  const std::string with_null = RenderCall(chat_template, nullptr, parsed_arguments);
  const std::string with_empty = RenderCall(chat_template, "", parsed_arguments);
  for (const ToolFormat& format : ToolFormats()) {
    std::string call =
        format.Write(std::string(probes::kName) + (format.syntax == ToolSyntax::kKimi ? ":0" : ""),
                     probes::kArguments);
    // A bare JSON object is not distinctive, so a list is recognized together with its marker.
    if (format.IsJsonList()) call.insert(0, format.calls_begin);
    if (!Has(with_text, call) && !Has(with_null, call)) continue;
    dialect.format = &format;
    dialect.parsed_arguments = parsed_arguments;
    dialect.calls_need_null = !Has(with_text, call);
    // Jinja prints a null as "None".
    dialect.takes_null = Has(with_null, call) &&
                         (dialect.calls_need_null ||
                          probes::Count(with_null, "None") == probes::Count(with_empty, "None"));
    dialect.text_adds_turn = dialect.takes_null && !dialect.calls_need_null &&
                             with_empty.size() > with_null.size() &&
                             Has(with_text.substr(with_text.find(call)), "Wait.");
    return true;
  }
  return false;
}

// Whether the template describes the tools, both with and without a system message.
bool ListsTools(const ChatTemplate& chat_template) {
  OrderedJson variables = probes::Variables(/*with_tool=*/true);
  if (!Has(probes::Render(chat_template, variables), probes::kDescription)) return false;
  OrderedJson& messages = variables["messages"];
  messages.insert(messages.begin(), probes::Message("system", "Be brief."));
  const std::string text = probes::Render(chat_template, variables);
  return text.empty() || Has(text, probes::kDescription);
}

// Returns the format of a template that fails on calls, or writes them in a way of its own, or null
// if nothing shows one.
const ToolFormat* GuessFormat(const ChatTemplate& chat_template, const Tokenizer& tokenizer) {
  if (chat_template.Mentions(FormatOf(ToolSyntax::kKimi).call_begin)) {
    return &FormatOf(ToolSyntax::kKimi);
  }
  if (chat_template.Mentions(FormatOf(ToolSyntax::kDeepSeekV3).call_begin)) {
    return &FormatOf(chat_template.Mentions("```json") ? ToolSyntax::kDeepSeekV3
                                                       : ToolSyntax::kDeepSeekV31);
  }
  // Granite 3's template lists the tools but never renders a call.
  const ToolFormat& granite = FormatOf(ToolSyntax::kGranite);
  return tokenizer.Find(granite.list_markers[0]) && ListsTools(chat_template) ? &granite : nullptr;
}

Dialect::Numbering NumberingOf(const ChatTemplate& chat_template, const Dialect& dialect) {
  OrderedJson variables = probes::Variables(/*with_tool=*/true);
  for (const int number : {6, 7}) {
    variables["messages"].push_back(probes::Caller(
        dialect.takes_null ? OrderedJson() : OrderedJson(""), dialect.parsed_arguments, number));
    variables["messages"].push_back(probes::Result(number));
  }
  const std::string text = probes::Render(chat_template, variables);
  const auto calls_with = [&](int number) {
    return probes::Count(text, dialect.format->Write(fmt::format("{}:{}", probes::kName, number),
                                                     probes::kArguments));
  };
  if (calls_with(0) == 2) return Dialect::Numbering::kWithinMessage;
  return calls_with(1) == 1 ? Dialect::Numbering::kWithinConversation : Dialect::Numbering::kFromId;
}

void ProbeTools(const ChatTemplate& chat_template, const Tokenizer& tokenizer, Dialect& dialect) {
  dialect.needs_tools = !chat_template.Render(probes::Variables(/*with_tool=*/false)).ok() &&
                        chat_template.Render(probes::Variables(/*with_tool=*/true)).ok();
  dialect.writes_calls =
      FindFormat(chat_template, false, dialect) || FindFormat(chat_template, true, dialect);
  if (!dialect.writes_calls) {
    const ToolFormat* guess = GuessFormat(chat_template, tokenizer);
    // The template's own list of tools would ask for a format that cannot be parsed.
    if (guess == nullptr) return;
    dialect.format = guess;
  } else if (dialect.format->syntax == ToolSyntax::kKimi) {
    dialect.numbering = NumberingOf(chat_template, dialect);
  }
  dialect.writes_tools = ListsTools(chat_template);
  if (dialect.writes_calls && dialect.numbering == Dialect::Numbering::kFromId) {
    dialect.repair = RoundRepair::Of(chat_template, dialect);
  }
}

void ProbeReasoning(const ChatTemplate& chat_template, const Tokenizer& tokenizer,
                    Dialect& dialect) {
  OrderedJson variables = probes::Variables(dialect.needs_tools);
  const std::string usual = probes::Render(chat_template, variables);
  for (const char* name : kReasoningSwitches) variables[name] = true;
  const std::string on = probes::Render(chat_template, variables);
  for (const char* name : kReasoningSwitches) variables[name] = false;
  const std::string off = probes::Render(chat_template, variables);
  dialect.switches_reasoning = on != off;
  dialect.reasons = tokenizer.Find(kEndThink).has_value() || Has(on, kThink) || Has(off, kEndThink);
  dialect.reasons_by_default =
      dialect.switches_reasoning
          ? usual == on
          : absl::EndsWith(absl::StripTrailingAsciiWhitespace(usual), std::string(kThink));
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
  ProbeTools(chat_template, tokenizer, dialect);
  ProbeReasoning(chat_template, tokenizer, dialect);
  for (const std::string_view marker : PartMarkers()) {
    if (tokenizer.Find(marker)) dialect.token_markers.push_back(marker);
  }
  const ToolFormat& format = *dialect.format;
  dialect.reasoning_markers = MarkerTokens(fmt::format("{}{}", kThink, kEndThink), tokenizer);
  dialect.call_markers =
      MarkerTokens(fmt::format("{}{}{}{}", format.calls_begin, format.Write("f", "{}"),
                               format.calls_end, format.list_markers[1]),
                   tokenizer);
  return dialect;
}

}  // namespace tandem::text
