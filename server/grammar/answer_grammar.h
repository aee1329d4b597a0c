// The grammar that guided decoding enforces on an answer: JSON content, tool calls, or both.
#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "server/json/fields.h"
#include "server/text/chat/tool_format.h"

namespace tandem::server {

// In a grammar and its vocabulary, this byte comes before the text of a marker's own token, and is
// in no other token. So the grammar, as the parser does, tells that token from its spelling.
inline constexpr char kMarkerTokenPrefix = '\x01';

struct AnswerConstraints {
  struct Function {
    std::string_view name;
    // The JSON schema of its arguments, which may be absent.
    Field parameters;
    // The schema is enforced even when the model is free not to call a tool.
    bool strict = false;
  };

  // Whether the answer must be JSON or tool calls from its first token on.
  bool forced() const { return content_schema || call_required; }
  // Whether the answer needs a grammar at all.
  bool any() const;

  // Is set if the content must be JSON. An absent Field allows any value.
  std::optional<Field> content_schema;
  bool content_is_object = false;
  // The functions that the model may call.
  std::vector<Function> functions;
  bool call_required = false;
  bool parallel_calls = true;
  // The prompt ends inside the model's reasoning, which is free text.
  bool starts_in_reasoning = false;
  // The model may open its reasoning itself, before the answer.
  bool may_reason = false;
  // As in text::Dialect. The grammar takes only a marker's own token for these.
  std::vector<std::string_view> token_markers;
};

// Returns the grammar in XGrammar's EBNF. `constraints.any()` must hold. All Fields must share
// `status`; errors are left there, and the result is then empty. After `stop` is requested it
// returns soon, and neither the result nor `status` means anything.
std::string BuildAnswerGrammar(const AnswerConstraints& constraints, const text::ToolFormat& format,
                               const absl::Status& status, const std::stop_token& stop);

}  // namespace tandem::server
