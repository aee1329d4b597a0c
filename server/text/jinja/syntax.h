// A parsed template. It is immutable, so any number of threads may render it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/text/jinja/builtins.h"
#include "server/text/jinja/value.h"

namespace tandem::text::jinja {

struct Expression {
  // Each kind's comment gives its operands.
  enum Kind : uint8_t {
    kLiteral,
    kVariable,
    kList,         // The items.
    kTuple,        // The items.
    kDict,         // Keys and values in turn.
    kAttribute,    // The object.
    kItem,         // The object and the key.
    kSlice,        // The object, start, stop and step.
    kCall,         // The function and the arguments.
    kFilter,       // The subject and the arguments. A sign is a filter too.
    kTest,         // The subject and the arguments.
    kNot,          // One.
    kAnd,          // Two.
    kOr,           // Two.
    kArithmetic,   // Two.
    kComparison,   // Two or more, as in a < b < c.
    kConditional,  // The condition, and the values for true and false.
    kCaptured,     // None: the output of the enclosing set or filter block.
    kUnpacked,     // One: an argument after * or **, which fails if it is reached.
  };

  Kind kind = kLiteral;
  std::string name;  // The name of a variable, attribute, operator, filter or test.
  std::vector<Expression> operands;
  std::vector<std::string> labels;  // The last arguments' keywords, or a comparison's operators.
  Value literal;
  Builtin builtin = nullptr;  // Null for a filter or test that is not supported.
  int line = 0;
  int height = 0;  // The height of this subtree.
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  // Each kind's comment gives its expressions, and after the semicolon its blocks.
  enum Kind : uint8_t {
    kPrint,  // The value; for a filter or generation block, the body.
    kIf,     // The conditions; a block for each, and perhaps one for else.
    kFor,    // The target, the items and the condition; the body and the block for else.
    kSet,    // The target and the value; for a set block, the body.
    kMacro,  // The parameters' defaults; the body.
    kBreak,
    kContinue,
    kUnsupported,  // Valid Jinja that fails if it is reached. `name` is the error's message.
  };

  Kind kind;
  int line;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
  std::string name;  // A macro's name.
  std::vector<std::string> parameters;
};

// Throws Error for what Jinja would refuse too, and for an unsupported tag that every render would
// reach. Anything else that is not supported fails when it is reached.
Block Parse(std::string_view source);

// Throws the Error for a filter or test that is not supported.
[[noreturn]] void Refuse(const Expression& call);

// Throws Error. `variables` has strings for keys.
MarkedText Render(const Block& block, const Dict& variables);

}  // namespace tandem::text::jinja
