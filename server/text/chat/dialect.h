#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "server/text/chat/round_repair.h"
#include "server/text/chat/tool_format.h"
#include "server/text/chat_template.h"
#include "server/text/tokenizer.h"

namespace tandem::text {

// The variables by which templates turn reasoning on and off.
inline constexpr std::array kReasoningSwitches = {"thinking", "enable_thinking"};

// What a chat template does with tools and reasoning.
struct Dialect {
  // How a template in Kimi's format comes by the number in a call's id.
  enum class Numbering { kFromId, kWithinMessage, kWithinConversation };

  // Detects the dialect by rendering a few probe conversations, so the model's name does not
  // matter. The template's source is consulted only if it renders a call in no known format.
  static Dialect Of(const ChatTemplate& chat_template, const Tokenizer& tokenizer);

  const ToolFormat* format = &FormatOf(ToolSyntax::kQwen);
  // The template itself renders earlier calls and their results in `format`.
  bool writes_calls = false;
  // The template itself renders the list of tools.
  bool writes_tools = false;
  // The template fails unless `tools` is a list.
  bool needs_tools = false;
  // The template takes a call's arguments as an object, and not as JSON text.
  bool parsed_arguments = false;
  // The content beside calls may be null.
  bool takes_null = false;
  // The template renders a message's calls only if the content is null.
  bool calls_need_null = false;
  // The template renders any other content, even empty text, as a second turn after the calls.
  bool text_adds_turn = false;
  Numbering numbering = Numbering::kFromId;
  // Is set if the template renders some rounds of calls wrongly.
  std::optional<RoundRepair> repair;
  // The model may write <think>.
  bool reasons = false;
  // One of kReasoningSwitches changes the prompt.
  bool switches_reasoning = false;
  // The template turns reasoning on unless it is told otherwise.
  bool reasons_by_default = false;
  // The markers of reasoning and of `format` that are single tokens.
  std::vector<Token> reasoning_markers;
  std::vector<Token> call_markers;
  // Those of PartMarkers() that are single tokens.
  std::vector<std::string_view> token_markers;
};

}  // namespace tandem::text
