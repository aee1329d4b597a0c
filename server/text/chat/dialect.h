#pragma once

#include <array>
#include <vector>

#include "server/text/chat/tool_format.h"
#include "server/text/chat_template.h"
#include "server/text/tokenizer.h"

namespace tandem::text {

// The variables by which templates turn reasoning on and off.
inline constexpr std::array kReasoningSwitches = {"thinking", "enable_thinking"};

// What a chat template does with tools and reasoning.
struct Dialect {
  // Detects the dialect by rendering a few probe conversations, so the model's name and the
  // template's source text do not matter.
  static Dialect Of(const ChatTemplate& chat_template, const Tokenizer& tokenizer);

  const ToolFormat* format = &FormatOf(ToolSyntax::kQwen);
  // The template itself renders earlier calls and their results in `format`.
  bool writes_calls = false;
  // The template itself renders the list of tools.
  bool writes_tools = false;
  // The template takes a call's arguments as an object, and not as JSON text.
  bool parsed_arguments = false;
  // The template renders a message's calls only if the content is null.
  bool calls_need_null = false;
  // The model may write <think>.
  bool reasons = false;
  // One of kReasoningSwitches changes the prompt.
  bool switches_reasoning = false;
  // The markers of reasoning and of `format` that are single tokens.
  std::vector<Token> reasoning_markers;
  std::vector<Token> call_markers;
};

}  // namespace tandem::text
