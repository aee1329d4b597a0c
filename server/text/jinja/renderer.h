// Runs a parsed template once.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <memory>
#include <string>
#include <string_view>

#include "server/text/jinja/syntax.h"

namespace tandem::text::jinja {

// The template, each loop iteration, each macro call and each captured block have their own scope.
struct Scope {
  std::shared_ptr<Scope> outer;
  absl::flat_hash_map<std::string, Value> variables;
};

class Renderer {
 public:
  explicit Renderer(const Dict& variables) : variables_(variables) {}

  // Runs `block` in a new scope, and returns its output.
  MarkedText Capture(const Block& block);

  // The line that is being run.
  int Line() const { return line_; }

 private:
  enum class Flow : uint8_t { kNext, kBreak, kContinue };

  // Makes a new scope inside `outer` the current one, for as long as it lives.
  class InnerScope {
   public:
    InnerScope(Renderer& renderer, std::shared_ptr<Scope> outer);
    ~InnerScope() { renderer_.scope_ = std::move(previous_); }
    InnerScope(const InnerScope&) = delete;
    InnerScope& operator=(const InnerScope&) = delete;

   private:
    Renderer& renderer_;
    std::shared_ptr<Scope> previous_;
  };

  // Statements, in renderer.cc.
  Flow Run(const Block& block, MarkedText& out);
  Flow Run(const Statement& statement, MarkedText& out);
  Flow RunIf(const Statement& statement, MarkedText& out);
  Flow RunFor(const Statement& statement, MarkedText& out);
  Value ValueOf(const Statement& statement);
  void Assign(const Expression& target, const Value& value);
  Value CallMacro(const Function& function, const Arguments& arguments);

  // Expressions, in evaluate.cc.
  Value Evaluate(const Expression& expression);
  Value Operate(const Expression& expression);
  Value Lookup(const std::string& name) const;
  Value Collect(const Expression& expression);
  Value Subscript(const Expression& expression);
  bool CompareChain(const Expression& expression);
  Value Call(const Expression& expression);
  Arguments EvaluateArguments(const Expression& call);

  const Dict& variables_;
  std::shared_ptr<Scope> scope_;
  std::deque<Namespace> namespaces_;
  Value captured_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace tandem::text::jinja
