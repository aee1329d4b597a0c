#include "server/text/jinja/renderer.h"

#include "server/text/jinja/print.h"

namespace tandem::text::jinja {

Renderer::InnerScope::InnerScope(Renderer& renderer, std::shared_ptr<Scope> outer)
    : renderer_(renderer), previous_(renderer.scope_) {
  Spend(kStep);
  renderer.scope_ = std::make_shared<Scope>(Scope{std::move(outer)});
}

MarkedText Renderer::Capture(const Block& block) {
  const InnerScope scope(*this, scope_);
  MarkedText out;
  Run(block, out);
  return out;
}

Renderer::Flow Renderer::Run(const Block& block, MarkedText& out) {
  const Level level(depth_, kMaxRenderDepth);
  for (const Statement& statement : block) {
    if (const Flow flow = Run(statement, out); flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

Renderer::Flow Renderer::Run(const Statement& statement, MarkedText& out) {
  line_ = statement.line;
  Spend(kStep);
  switch (statement.kind) {
    case Statement::kPrint:
      AppendText(out, ValueOf(statement));
      break;
    case Statement::kSet:
      Assign(statement.expressions[0], ValueOf(statement));
      break;
    case Statement::kMacro:
      scope_->variables[statement.name] = Function{.macro = &statement, .scope = scope_};
      break;
    case Statement::kIf:
      return RunIf(statement, out);
    case Statement::kFor:
      return RunFor(statement, out);
    case Statement::kBreak:
      return Flow::kBreak;
    case Statement::kContinue:
      return Flow::kContinue;
    case Statement::kUnsupported:
      Fail("{}", statement.name);
  }
  return Flow::kNext;
}

Value Renderer::ValueOf(const Statement& statement) {
  if (!statement.blocks.empty()) captured_ = Capture(statement.blocks[0]);
  return Evaluate(statement.expressions.back());
}

Renderer::Flow Renderer::RunIf(const Statement& statement, MarkedText& out) {
  for (size_t i = 0; i < statement.blocks.size(); ++i) {
    if (i == statement.expressions.size() || Evaluate(statement.expressions[i]).Truth()) {
      return Run(statement.blocks[i], out);
    }
  }
  return Flow::kNext;
}

Renderer::Flow Renderer::RunFor(const Statement& statement, MarkedText& out) {
  const Expression& target = statement.expressions[0];
  Value items = Evaluate(statement.expressions[1]).Iterate();
  if (statement.expressions.size() > 2) {
    const InnerScope scope(*this, scope_);
    List kept;
    for (const Value& item : items.Items()) {
      Assign(target, item);
      if (Evaluate(statement.expressions[2]).Truth()) kept.Push(item);
    }
    items = std::move(kept);
  }
  // Jinja runs the else block unless some iteration has reached the end of the body.
  bool completed = false;
  for (size_t i = 0; i < items.Items().size(); ++i) {
    const InnerScope scope(*this, scope_);
    Assign(target, items.Items()[i]);
    scope_->variables["loop"] = Loop{items, i};
    const Flow flow = Run(statement.blocks[0], out);
    if (flow == Flow::kBreak) break;
    completed = completed || flow == Flow::kNext;
  }
  if (completed || statement.blocks.size() == 1) return Flow::kNext;
  const InnerScope scope(*this, scope_);
  return Run(statement.blocks[1], out);
}

void Renderer::Assign(const Expression& target, const Value& value) {
  Spend(kStep);
  if (target.kind == Expression::kVariable) {
    scope_->variables[target.name] = value;
  } else if (target.kind == Expression::kAttribute) {
    const Value object = Evaluate(target.operands[0]);
    if (!object.Is<Namespace*>()) Fail("cannot set .{} of {}", target.name, object.Describe());
    (*object.Get<Namespace*>())->attributes.Set(target.name, value);
  } else {
    const std::vector<Value> items = value.Iterate().Items();
    if (items.size() != target.operands.size()) {
      Fail("cannot unpack {} items into {} names", items.size(), target.operands.size());
    }
    for (size_t i = 0; i < items.size(); ++i) Assign(target.operands[i], items[i]);
  }
}

Value Renderer::CallMacro(const Function& function, const Arguments& arguments) {
  const Statement& macro = *function.macro;
  if (function.scope.expired()) Fail("calling {} after its block is not supported", macro.name);
  const std::vector<std::string_view> names(macro.parameters.begin(), macro.parameters.end());
  std::vector<Value> values(names.size());
  arguments.BindTo(names, values);
  const InnerScope scope(*this, function.scope.lock());
  for (size_t i = 0; i < names.size(); ++i) {
    Spend(kStep);
    const Value value = values[i].IsOmitted() ? Evaluate(macro.expressions[i]) : values[i];
    scope_->variables[macro.parameters[i]] = value;
  }
  return Capture(macro.blocks[0]);
}

MarkedText Render(const Block& block, const Dict& variables) {
  Renderer renderer(variables);
  try {
    return renderer.Capture(block);
  } catch (const Error& error) {
    throw Error(error.what(), error.line == 0 ? renderer.Line() : error.line);
  }
}

}  // namespace tandem::text::jinja
