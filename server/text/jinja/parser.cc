// Reads a template's statements.
#include <algorithm>
#include <array>

#include "server/text/jinja/expression_parser.h"
#include "server/text/jinja/syntax.h"

namespace tandem::text::jinja {
namespace {

bool IsAssignable(const Expression& target) {
  for (const Expression& part : target.operands) {
    if (!IsAssignable(part)) return false;
  }
  return target.kind == Expression::kVariable || target.kind == Expression::kTuple ||
         (target.kind == Expression::kAttribute &&
          target.operands[0].kind == Expression::kVariable);
}

// Whether Jinja has this filter or test, which is not supported here.
bool JinjaHas(const Expression& call) {
  constexpr auto kFilterNames = std::to_array<std::string_view>(
      {"attr", "batch", "center", "filesizeformat", "forceescape", "groupby", "pprint", "random",
       "round", "slice", "striptags", "truncate", "urlencode", "urlize", "wordcount", "wordwrap",
       "xmlattr"});
  constexpr auto kTestNames =
      std::to_array<std::string_view>({"escaped", "filter", "lower", "test", "upper"});
  return call.kind == Expression::kFilter ? std::ranges::count(kFilterNames, call.name) > 0
                                          : std::ranges::count(kTestNames, call.name) > 0;
}

// Jinja refuses a template that names an unknown filter or test, unless that is within a condition.
void RefuseUnknownNames(const Expression& expression) {
  if (expression.kind == Expression::kConditional) return;
  const bool call = expression.kind == Expression::kFilter || expression.kind == Expression::kTest;
  if (call && expression.builtin == nullptr && !JinjaHas(expression)) Refuse(expression);
  for (const Expression& operand : expression.operands) RefuseUnknownNames(operand);
}

void RefuseUnknownNames(const Block& block) {
  for (const Statement& statement : block) {
    if (statement.kind == Statement::kIf) continue;
    for (const Expression& expression : statement.expressions) RefuseUnknownNames(expression);
    for (const Block& inner : statement.blocks) RefuseUnknownNames(inner);
  }
}

class Parser {
 public:
  explicit Parser(std::string_view source) : in_(Lex(source)) {}

  Block Run() {
    try {
      return Statements({});
    } catch (const Error& error) {
      throw Error(error.what(), in_.Peek().line);
    }
  }

 private:
  // Reads up to the first of the tags `ends`, and stops before its name.
  Block Statements(std::initializer_list<std::string_view> ends) {
    const Level level(depth_, kMaxSyntaxDepth);
    Block block;
    while (in_.Peek().kind != Lexeme::kEnd) {
      Statement statement{.kind = Statement::kPrint, .line = in_.Peek().line};
      if (in_.Peek().kind == Lexeme::kText) {
        statement.expressions.push_back({.literal = in_.Take().text});
      } else if (in_.Accept("{{")) {
        statement.expressions.push_back(expressions_.Tuple());
        in_.Expect("}}");
      } else {
        in_.Expect("{%");
        if (in_.SeesAny(ends)) return block;
        Tag(statement);
        in_.Expect("%}");
      }
      block.push_back(std::move(statement));
    }
    if (ends.size() > 0) in_.Unexpected(*ends.begin());
    return block;
  }

  // Reads the end of the opening tag, a block, and the name of the tag after it.
  std::string Body(Statement& statement, std::initializer_list<std::string_view> ends) {
    in_.Accept(":");
    in_.Expect("%}");
    statement.blocks.push_back(Statements(ends));
    return in_.TakeName();
  }

  // Reads a body whose output is captured as a value. A break cannot leave such a body.
  void CapturedBody(Statement& statement, std::string_view end) {
    const bool in_loop = std::exchange(in_loop_, false);
    Body(statement, {end});
    in_loop_ = in_loop;
  }

  void Tag(Statement& statement) {
    const std::string tag = in_.TakeName();
    if (tag == "if") {
      If(statement);
    } else if (tag == "for") {
      For(statement);
    } else if (tag == "set") {
      Set(statement);
    } else if (tag == "macro") {
      Macro(statement);
    } else if (tag == "filter" || tag == "generation") {
      statement.expressions.push_back(FiltersOfCapture(/*first_is_bare=*/tag == "filter"));
      CapturedBody(statement, "end" + tag);
    } else if (tag == "break" || tag == "continue") {
      if (!in_loop_) Fail("{} is outside a loop", tag);
      statement.kind = tag == "break" ? Statement::kBreak : Statement::kContinue;
    } else if (tag.starts_with("end") || tag == "else" || tag == "elif") {
      Fail("unexpected {}", tag);
    } else {
      UnsupportedTag(tag, statement);
    }
  }

  // Skips one of Jinja's other tags, with its body.
  void UnsupportedTag(const std::string& tag, Statement& statement) {
    statement.kind = Statement::kUnsupported;
    statement.name = fmt::format("the tag {} is not supported", tag);
    const bool has_body = tag == "autoescape" || tag == "block" || tag == "call" || tag == "with";
    if (!has_body && tag != "extends" && tag != "from" && tag != "import" && tag != "include" &&
        tag != "print") {
      Fail("{}", statement.name);
    }
    while (in_.Peek().kind != Lexeme::kEnd && !in_.Sees("%}")) in_.Take();
    if (has_body) Body(statement, {"end" + tag});
  }

  void If(Statement& statement) {
    statement.kind = Statement::kIf;
    std::string next = "elif";
    while (next == "elif") {
      statement.expressions.push_back(expressions_.Tuple(&ExpressionParser::Or));
      next = Body(statement, {"endif", "elif", "else"});
    }
    if (next == "else") Body(statement, {"endif"});
  }

  Expression Target() {
    Expression target = expressions_.Tuple(&ExpressionParser::Postfix);
    if (!IsAssignable(target)) Fail("only names and a namespace's attributes can be assigned");
    return target;
  }

  void For(Statement& statement) {
    statement.kind = Statement::kFor;
    statement.expressions.push_back(Target());
    in_.Expect("in");
    statement.expressions.push_back(expressions_.Tuple(&ExpressionParser::Or));
    if (in_.Accept("if")) statement.expressions.push_back(expressions_.Conditional());
    if (in_.Accept("recursive")) {
      statement.kind = Statement::kUnsupported;
      statement.name = "recursive loops are not supported";
    }
    const bool in_loop = std::exchange(in_loop_, true);
    const std::string next = Body(statement, {"endfor", "else"});
    in_loop_ = in_loop;
    if (next == "else") Body(statement, {"endfor"});
  }

  Expression FiltersOfCapture(bool first_is_bare) {
    Expression value{.kind = Expression::kCaptured};
    while (std::exchange(first_is_bare, false) || in_.Accept("|")) {
      value = expressions_.Filter(std::move(value));
    }
    return value;
  }

  void Set(Statement& statement) {
    statement.kind = Statement::kSet;
    statement.expressions.push_back(Target());
    if (in_.Accept("=")) {
      statement.expressions.push_back(expressions_.Tuple());
    } else {
      statement.expressions.push_back(FiltersOfCapture(/*first_is_bare=*/false));
      CapturedBody(statement, "endset");
    }
  }

  void Macro(Statement& statement) {
    statement.kind = Statement::kMacro;
    statement.name = in_.TakeName();
    in_.Expect("(");
    while (!in_.Accept(")")) {
      statement.parameters.push_back(in_.TakeName());
      statement.expressions.push_back(in_.Accept("=") ? expressions_.Conditional() : Expression());
      if (!in_.Sees(")")) in_.Expect(",");
    }
    CapturedBody(statement, "endmacro");
  }

  Cursor in_;
  ExpressionParser expressions_{in_};
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Block Parse(std::string_view source) {
  Block block = Parser(source).Run();
  RefuseUnknownNames(block);
  for (const Statement& statement : block) {
    if (statement.kind == Statement::kUnsupported) throw Error(statement.name, statement.line);
  }
  return block;
}

void Refuse(const Expression& call) {
  const char* kind = call.kind == Expression::kFilter ? "filter" : "test";
  throw Error(fmt::format("the {} {} is not supported", kind, call.name), call.line);
}

}  // namespace tandem::text::jinja
