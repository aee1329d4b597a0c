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

Production CallsPhrase(Rule call, bool parallel, const text::ToolFormat& format, Rules& rules) {
  const Rule first = rules.New({{Literal(format.call_begin), call}});
  const Rule more = rules.New({{Literal(format.joint), first}});
  return {Literal(format.calls_begin), first,
          rules.Repeat(more, 0, parallel ? std::nullopt : std::optional(0)),
          Literal(format.calls_end)};
}

// Calls as one JSON list after either of the format's markers. Unless the answer is forced, free
// text may surround the list.
Production JsonListCalls(Rule call, const AnswerConstraints& constraints,
                         const text::ToolFormat& format, Rules& rules) {
  Production calls = CallsPhrase(call, constraints.parallel_calls, format, rules);
  calls.front() = Literal("[");
  const Rule list = rules.New({calls});
  const Symbol first = Literal(format.list_markers[0]);
  const Symbol second = Literal(format.list_markers[1]);
  if (constraints.forced()) return {rules.New({{first}, {second}}), list};
  return {Symbol(
      fmt::format("TagDispatch(({0}, {2}), ({1}, {2}))", first.ebnf, second.ebnf, NameOf(list)))};
}

// Any text up to the end of the reasoning, and up to two line breaks.
Rule AfterReasoning(Rule answer, Rules& rules) {
  const Symbol end = Literal(text::kEndThink);
  const Rule reasoning =
      rules.New({{Symbol(fmt::format("TagDispatch(excludes=({},))", end.ebnf))}});
  const Rule rest = rules.New({{answer}, {Literal("\n"), answer}, {Literal("\n\n"), answer}});
  return rules.New({{reasoning, end, rest}});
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
  if (!constraints.functions.empty()) {
    const Rule call = CallRule(constraints, format, schemas, rules);
    if (format.IsJsonList()) {
      rules.Add(root, JsonListCalls(call, constraints, format, rules));
    } else {
      rules.Add(root, constraints.forced()
                          ? CallsPhrase(call, constraints.parallel_calls, format, rules)
                          : Production{Symbol(fmt::format("TagDispatch(({}, {}))",
                                                          Literal(format.call_begin).ebnf,
                                                          NameOf(call)))});
    }
  }
  if (constraints.starts_in_reasoning) root = AfterReasoning(root, rules);
  schemas.RefuseEmpty();
  return status.ok() ? rules.Print(root) : "";
}

}  // namespace tandem::server
