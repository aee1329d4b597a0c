#include "server/text/jinja/expression_parser.h"

#include <absl/strings/numbers.h>

#include <algorithm>

#include "server/text/jinja/operators.h"

namespace tandem::text::jinja {
namespace {

template <int kSign>
Value WithSign(const Value& self, const Arguments& /*arguments*/) {
  if (!self.AsNumber()) Fail("expected a number, not {}", self.Describe());
  return Calculate("*", Integer{kSign}, self);
}

}  // namespace

void ExpressionParser::Adopt(Expression& node, Expression operand) {
  node.height = std::max(node.height, operand.height + 1);
  if (node.height > kMaxSyntaxDepth) Fail("nesting is deeper than {} levels", kMaxSyntaxDepth);
  node.operands.push_back(std::move(operand));
}

Expression ExpressionParser::Tuple(Expression (ExpressionParser::*item)()) {
  Expression first = (this->*item)();
  if (!in_.Sees(",")) return first;
  Expression tuple = Node(Expression::kTuple, std::move(first));
  while (in_.Accept(",") && !in_.SeesAny({")", "}}", "%}", "in"})) Adopt(tuple, (this->*item)());
  return tuple;
}

Expression ExpressionParser::Conditional() {
  const Level level(depth_, kMaxSyntaxDepth);
  Expression value = Or();
  while (in_.Accept("if")) {
    Expression condition = Or();
    Expression otherwise = in_.Accept("else") ? Conditional() : Expression();
    value = Node(Expression::kConditional, std::move(condition), std::move(value),
                 std::move(otherwise));
  }
  return value;
}

Expression ExpressionParser::Or() {
  Expression left = And();
  while (in_.Accept("or")) left = Node(Expression::kOr, std::move(left), And());
  return left;
}

Expression ExpressionParser::And() {
  Expression left = Not();
  while (in_.Accept("and")) left = Node(Expression::kAnd, std::move(left), Not());
  return left;
}

Expression ExpressionParser::Not() {
  const Level level(depth_, kMaxSyntaxDepth);
  return in_.Accept("not") ? Node(Expression::kNot, Not()) : Comparison();
}

Expression ExpressionParser::Comparison() {
  Expression chain = Node(Expression::kComparison, Arithmetic(0));
  while (in_.SeesAny({"==", "!=", "<", "<=", ">", ">=", "in"}) ||
         (in_.Sees("not") && in_.Sees("in", 1))) {
    const std::string prefix = in_.Accept("not") ? "not " : "";
    chain.labels.push_back(prefix + in_.Take().text);
    Adopt(chain, Arithmetic(0));
  }
  return std::move(chain.labels.empty() ? chain.operands[0] : chain);
}

// Unlike Python, Jinja groups ** from the left, and binds a sign tighter than it.
Expression ExpressionParser::Arithmetic(size_t level) {
  static constexpr std::array<std::array<std::string_view, 4>, 4> kLevels = {
      {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
  if (level == kLevels.size()) return Filtered();
  const auto sees = [&](std::string_view op) { return in_.Sees(op); };
  Expression left = Arithmetic(level + 1);
  while (std::any_of(kLevels.at(level).begin(), kLevels.at(level).end(), sees)) {
    const std::string& op = in_.Take().text;
    left = Node(Expression::kArithmetic, std::move(left), Arithmetic(level + 1));
    left.name = op;
  }
  return left;
}

Expression ExpressionParser::Signed() {
  if (!in_.SeesAny({"-", "+"})) return Postfix();
  const Level level(depth_, kMaxSyntaxDepth);
  const std::string& sign = in_.Take().text;
  Expression node = Node(Expression::kFilter, Signed());
  node.builtin = sign == "-" ? WithSign<-1> : WithSign<1>;
  return node;
}

Expression ExpressionParser::Filtered() {
  Expression value = Signed();
  while (in_.SeesAny({"|", "is"})) {
    value = in_.Take().text == "|" ? Filter(std::move(value)) : Test(std::move(value));
  }
  return value;
}

Expression ExpressionParser::Filter(Expression subject) {
  Expression call = Node(Expression::kFilter, std::move(subject));
  call.name = in_.TakeName();
  call.builtin = FindFilter(call.name);
  if (in_.Accept("(")) return WithArguments(std::move(call));
  return call;
}

Expression ExpressionParser::Test(Expression subject) {
  const bool negated = in_.Accept("not");
  Expression call = Node(Expression::kTest, std::move(subject));
  call.name = in_.TakeName();
  call.builtin = FindTest(call.name);
  const bool bare_argument = in_.Peek().kind == Lexeme::kSymbol
                                 ? in_.SeesAny({"[", "{"})
                                 : !in_.SeesAny({"else", "or", "and"});
  if (in_.Accept("(")) {
    call = WithArguments(std::move(call));
  } else if (bare_argument) {
    Adopt(call, Postfix());
  }
  if (negated) return Node(Expression::kNot, std::move(call));
  return call;
}

Expression ExpressionParser::WithArguments(Expression call) {
  while (!in_.Accept(")")) {
    const bool unpacked = in_.Accept("*") || in_.Accept("**");
    if (!unpacked && (in_.Sees("=", 1) || !call.labels.empty())) {
      call.labels.push_back(in_.TakeName());
      in_.Expect("=");
    }
    Adopt(call, unpacked ? Node(Expression::kUnpacked, Conditional()) : Conditional());
    if (!in_.Sees(")")) in_.Expect(",");
  }
  return call;
}

Expression ExpressionParser::Postfix() {
  Expression value = Primary();
  while (in_.SeesAny({".", "[", "("})) {
    const std::string& symbol = in_.Take().text;
    if (symbol == "(") {
      value = WithArguments(Node(Expression::kCall, std::move(value)));
    } else if (symbol == "[") {
      value = Subscript(std::move(value));
    } else if (in_.Peek().kind == Lexeme::kInteger) {
      value = Node(Expression::kItem, std::move(value), Literal());
    } else {
      value = Node(Expression::kAttribute, std::move(value));
      value.name = in_.TakeName();
    }
  }
  return value;
}

Expression ExpressionParser::Subscript(Expression object) {
  const auto bound = [&] {
    return in_.SeesAny({":", "]"}) ? Expression{.literal = None()} : Conditional();
  };
  Expression node = Node(Expression::kItem, std::move(object), bound());
  if (in_.Accept(":")) {
    node.kind = Expression::kSlice;
    Adopt(node, bound());
    in_.Accept(":");
    Adopt(node, bound());
  }
  in_.Expect("]");
  return node;
}

Expression ExpressionParser::Primary() {
  if (in_.Accept("[")) return Collection(Expression::kList, "]");
  if (in_.Accept("{")) return Collection(Expression::kDict, "}");
  if (in_.Accept("(")) {
    Expression inner = in_.Sees(")") ? Node(Expression::kTuple) : Tuple();
    in_.Expect(")");
    return inner;
  }
  if (in_.Peek().kind != Lexeme::kName) return Literal();
  Expression node = Node(Expression::kVariable);
  node.name = in_.Take().text;
  if (node.name == "true" || node.name == "True") return {.literal = true};
  if (node.name == "false" || node.name == "False") return {.literal = false};
  if (node.name == "none" || node.name == "None") return {.literal = None()};
  return node;
}

Expression ExpressionParser::Literal() {
  if (in_.Peek().kind == Lexeme::kString) {
    std::string text;
    while (in_.Peek().kind == Lexeme::kString) text += in_.Take().text;
    return {.literal = std::move(text)};
  }
  if (double number = 0; in_.Peek().kind == Lexeme::kFloat) {
    if (absl::SimpleAtod(in_.Take().text, &number)) return {.literal = number};
  }
  if (in_.Peek().kind != Lexeme::kInteger) in_.Unexpected("a value");
  uint64_t integer = 0;
  if (!absl::SimpleAtoi(in_.Take().text, &integer)) Fail("an integer is too large");
  return {.literal = Integer{integer}};
}

Expression ExpressionParser::Collection(Expression::Kind kind, std::string_view closer) {
  Expression node = Node(kind);
  while (!in_.Accept(closer)) {
    Adopt(node, Conditional());
    if (kind == Expression::kDict) {
      in_.Expect(":");
      Adopt(node, Conditional());
    }
    if (!in_.Sees(closer)) in_.Expect(",");
  }
  return node;
}

}  // namespace tandem::text::jinja
