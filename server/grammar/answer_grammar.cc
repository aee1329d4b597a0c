#include "server/grammar/answer_grammar.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "server/grammar/schema.h"

namespace tandem::server {
namespace {

// One call, without its first marker.
Rule CallRule(const AnswerConstraints& constraints, const text::ToolFormat& format,
              SchemaRules& schemas, Rules& rules) {
  const bool numbered = format.syntax == text::ToolSyntax::kKimi;
  const Rule digit = rules.New({{Symbol("[0-9]")}});
  const Rule before_arguments = rules.New({{Literal(format.after_name)}});
  const Rule after_name =
      numbered ? rules.New({{Literal(":"), rules.Repeat(digit, 1, 4), before_arguments}})
               : before_arguments;
  const Rule functions = rules.New();
  for (const AnswerConstraints::Function& function : constraints.functions) {
    const Field& parameters = function.parameters;
    const Rule arguments = !constraints.call_required && !function.strict
                               ? schemas.Translate(parameters.AsAbsent(), kObjectType)
                           : parameters.present() && parameters.json() != Json::object()
                               ? schemas.Translate(parameters, kObjectType)
                               : rules.New({{Literal("{}")}});
    rules.Add(functions, {Literal(function.name), after_name, arguments});
  }
  return rules.New({{Literal(format.before_name), functions, Literal(format.after_arguments),
                     Literal(format.call_end)}});
}

Symbol Marker(std::string_view marker, const AnswerConstraints& constraints) {
  const bool is_token = std::ranges::count(constraints.token_markers, marker) > 0;
  return is_token ? Literal(kMarkerTokenPrefix + std::string(marker)) : Literal(marker);
}

// The calls of a reply, from `opening` on.
Rule CallList(Symbol opening, Rule call, const AnswerConstraints& constraints,
              const text::ToolFormat& format, Rules& rules) {
  const Rule first = rules.New({{Marker(format.call_begin, constraints), call}});
  const Rule more = rules.New({{Literal(format.joint), first}});
  const std::optional<int> most = constraints.parallel_calls ? std::nullopt : std::optional(0);
  return rules.New(
      {{std::move(opening), first, rules.Repeat(more, 0, most), Literal(format.calls_end)}});
}

// The answers that may have calls.
struct CallRules {
  // All of them. Unless the answer is forced, free text may surround the calls.
  Rule any;
  // Those that begin with a call's marker.
  Rule from_marker;
};

CallRules CallRulesOf(Rule call, const AnswerConstraints& constraints,
                      const text::ToolFormat& format, Rules& rules) {
  if (constraints.forced() && !format.IsJsonList()) {
    const Rule calls =
        CallList(Marker(format.calls_begin, constraints), call, constraints, format, rules);
    return {calls, calls};
  }
  const Rule body =
      format.IsJsonList() ? CallList(Literal("["), call, constraints, format, rules) : call;
  const Rule marked = rules.New();
  std::string tags;
  for (const std::string_view opener : format.Openers()) {
    if (!format.IsJsonList() && opener != format.call_begin) continue;
    const Symbol marker = Marker(opener, constraints);
    rules.Add(marked, {marker, body});
    tags += fmt::format("{}({}, {})", tags.empty() ? "" : ", ", marker.ebnf, NameOf(body));
  }
  if (constraints.forced()) return {marked, marked};
  const Rule any = rules.New({{Symbol(fmt::format("TagDispatch({})", tags))}});
  return {any, rules.New({{marked, any}})};
}

// Free text, and then either </think>, up to two line breaks and `answer`, or calls at once.
Rule AfterReasoning(Rule answer, const std::optional<CallRules>& calls,
                    const AnswerConstraints& constraints, const text::ToolFormat& format,
                    Rules& rules) {
  const Symbol end = Marker(text::kEndThink, constraints);
  std::string excluded = end.ebnf + ",";
  for (const std::string_view opener : format.Openers()) {
    const bool begins_calls =
        constraints.forced() || format.IsJsonList() || opener == format.call_begin;
    if (calls && !opener.empty() && begins_calls)
      excluded += Marker(opener, constraints).ebnf + ",";
  }
  const Rule text = rules.New({{Symbol(fmt::format("TagDispatch(excludes=({}))", excluded))}});
  const Rule rest = rules.New({{answer}, {Literal("\n"), answer}, {Literal("\n\n"), answer}});
  const Rule ending = rules.New({{end, rest}});
  const Rule reasoning = rules.New({{text, ending}});
  if (!calls) return reasoning;
  rules.Add(ending, {calls->from_marker});
  if (format.syntax == text::ToolSyntax::kQwen) {
    // Qwen's prompt names the tag, so its reasoning often does too. What follows the tag here is
    // text that the parser cannot take for a call.
    const Symbol prose(R"([^\u0000-\u0020<{}\[\]])");
    const Rule mention = rules.New({{prose}, {Literal(" "), prose}, {Literal(format.call_end)}});
    rules.Add(ending, {Marker(format.call_begin, constraints), mention, reasoning});
  }
  return reasoning;
}

}  // namespace

bool AnswerConstraints::any() const {
  return forced() || std::ranges::any_of(functions, &Function::strict);
}

std::string BuildAnswerGrammar(const AnswerConstraints& constraints, const text::ToolFormat& format,
                               const absl::Status& status, const std::stop_token& stop) {
  Rules rules(stop);
  SchemaRules schemas(rules);
  std::optional<Rule> json;
  if (constraints.content_schema) {
    json = schemas.Translate(*constraints.content_schema,
                             constraints.content_is_object ? kObjectType : kAnyType);
  }
  Rule root = rules.New();
  if (json && !constraints.call_required) rules.Add(root, {*json});
  std::optional<CallRules> calls;
  if (!constraints.functions.empty()) {
    calls = CallRulesOf(CallRule(constraints, format, schemas, rules), constraints, format, rules);
    rules.Add(root, {calls->any});
  }
  if (constraints.starts_in_reasoning) {
    root = AfterReasoning(root, calls, constraints, format, rules);
  } else if (constraints.may_reason) {
    const Rule reasoning = AfterReasoning(root, calls, constraints, format, rules);
    root = rules.New({{root}, {Marker(text::kThink, constraints), reasoning}});
  }
  schemas.RefuseEmpty();
  return status.ok() ? rules.Print(root) : "";
}

}  // namespace tandem::server
