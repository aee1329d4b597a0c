// The renderer's expressions.
#include "server/text/jinja/operators.h"
#include "server/text/jinja/renderer.h"

namespace tandem::text::jinja {

Value Renderer::Evaluate(const Expression& expression) {
  const Level level(depth_, kMaxRenderDepth);
  Spend(kStep);
  if (expression.line > 0) line_ = expression.line;
  switch (expression.kind) {
    case Expression::kLiteral:
      return expression.literal;
    case Expression::kVariable:
      return Lookup(expression.name);
    case Expression::kCaptured:
      return captured_;
    case Expression::kList:
    case Expression::kTuple:
    case Expression::kDict:
      return Collect(expression);
    case Expression::kComparison:
      return CompareChain(expression);
    case Expression::kCall:
      return Call(expression);
    case Expression::kItem:
    case Expression::kSlice:
      return Subscript(expression);
    default:
      return Operate(expression);
  }
}

Value Renderer::Operate(const Expression& expression) {
  const std::vector<Expression>& operands = expression.operands;
  const Value first = Evaluate(operands[0]);
  switch (expression.kind) {
    case Expression::kAttribute:
      return GetAttribute(first, expression.name);
    case Expression::kFilter:
    case Expression::kTest:
      if (expression.builtin == nullptr) Refuse(expression);
      return expression.builtin(first, EvaluateArguments(expression));
    case Expression::kUnpacked:
      Fail("unpacking arguments with * is not supported");
    case Expression::kNot:
      return !first.Truth();
    case Expression::kAnd:
      return first.Truth() ? Evaluate(operands[1]) : first;
    case Expression::kOr:
      return first.Truth() ? first : Evaluate(operands[1]);
    case Expression::kConditional:
      return Evaluate(operands[first.Truth() ? 1 : 2]);
    default:
      return Calculate(expression.name, first, Evaluate(operands[1]));
  }
}

Value Renderer::Lookup(const std::string& name) const {
  for (const Scope* scope = scope_.get(); scope != nullptr; scope = scope->outer.get()) {
    Spend(name.size());
    const auto found = scope->variables.find(name);
    if (found != scope->variables.end()) return found->second;
  }
  if (const Value* given = variables_.FindName(name)) return *given;
  if (IsGlobalFunction(name)) return Function{name};
  return Undefined{name};
}

Value Renderer::Collect(const Expression& expression) {
  List list{.kind = expression.kind == Expression::kTuple ? List::kTuple : List::kList};
  for (const Expression& operand : expression.operands) list.Push(Evaluate(operand));
  if (expression.kind != Expression::kDict) return list;
  Dict dict;
  for (size_t i = 0; i < list.items.size(); i += 2) dict.Set(list.items[i], list.items[i + 1]);
  return dict;
}

Value Renderer::Subscript(const Expression& expression) {
  const Value object = Evaluate(expression.operands[0]);
  if (expression.kind == Expression::kSlice) {
    const std::vector<Value> bounds = EvaluateArguments(expression).positional;
    return Slice(object, bounds[0], bounds[1], bounds[2]);
  }
  const Expression& key = expression.operands[1];
  Value item = GetItem(object, Evaluate(key));
  if (item.Is<Undefined>() && key.literal.Is<String>()) return Undefined{key.literal.Text()};
  return item;
}

bool Renderer::CompareChain(const Expression& expression) {
  Value left = Evaluate(expression.operands[0]);
  for (size_t i = 0; i < expression.labels.size(); ++i) {
    Value right = Evaluate(expression.operands[i + 1]);
    if (!Compare(expression.labels[i], left, right)) return false;
    left = std::move(right);
  }
  return true;
}

Value Renderer::Call(const Expression& expression) {
  const Expression& callee = expression.operands[0];
  Value value;
  if (callee.kind == Expression::kAttribute) {
    const Value object = Evaluate(callee.operands[0]);
    value = GetAttribute(object, callee.name);
    if (value.Is<Undefined>()) value = Function{callee.name, object};  // Refused by name below.
  } else {
    value = Evaluate(callee);
  }
  const auto* function = value.Get<Function>();
  if (function == nullptr) Fail("cannot call {}", value.Describe());
  const Arguments arguments = EvaluateArguments(expression);
  if (function->macro != nullptr) return CallMacro(*function, arguments);
  if (function->self.Is<Undefined>()) {
    return CallGlobalFunction(function->name, arguments, namespaces_);
  }
  return FindMethod(function->self, function->name)(function->self, arguments);
}

Arguments Renderer::EvaluateArguments(const Expression& call) {
  Arguments arguments;
  const size_t first_keyword = call.operands.size() - call.labels.size();
  for (size_t i = 1; i < call.operands.size(); ++i) {
    Value value = Evaluate(call.operands[i]);
    if (i < first_keyword) {
      arguments.positional.push_back(std::move(value));
    } else {
      arguments.keywords.emplace_back(call.labels[i - first_keyword], std::move(value));
    }
  }
  return arguments;
}

}  // namespace tandem::text::jinja
