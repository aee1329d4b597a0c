// Parses a model's text into reasoning, content and tool calls. An input's first byte selects the
// format and the options, and separators show where the rest is split into chunks.
// Needs: tandem_text
#include "server/text/chat/reply_parser.h"
#include "server/text/utf8.h"
#include "tests/fuzz/support/target.h"

namespace tandem::fuzz {
namespace {

using text::Reply, text::ReplyParser;

void CheckIsText(std::string_view bytes) {
  TANDEM_CHECK(text::ValidUtf8Bytes(bytes) == bytes.size());
}

// The first byte has the format in bits 0 to 2, the opening in bits 3 and 4, and then these flags.
constexpr uint8_t kSingleCallBit = 32;
constexpr uint8_t kTruncatedBit = 64;

Reply ParsePieces(uint8_t options, std::string_view pieces) {
  ReplyParser parser({.opening = static_cast<text::Opening>(options / 8 % 4),
                      .tools = &text::ToolFormats()[options % 8 % text::ToolFormats().size()],
                      .id_prefix = "call-",
                      .parallel_calls = (options & kSingleCallBit) == 0});
  Reply whole;
  for (bool last = false; !last;) {
    Reply piece;
    last = pieces.empty();
    const bool cut_off = (options & kTruncatedBit) != 0;
    parser.answer().Push(last ? parser.FinishReasoning(cut_off, piece)
                              : parser.TakeReasoning(std::string(TakeField(pieces)), piece),
                         piece);
    if (last) parser.answer().Finish(cut_off, piece);
    CheckIsText(piece.reasoning);
    CheckIsText(piece.content);
    for (const text::ToolCall& call : piece.calls) CheckIsText(call.arguments);
    whole.Append(std::move(piece));
  }
  return whole;
}

bool ParseReply(std::string_view input) {
  if (input.empty()) return false;
  const uint8_t options = input.front();
  input.remove_prefix(1);
  // A text stream gives only whole characters.
  if (text::ValidUtf8Bytes(input) < input.size()) return false;
  std::string uncut(input);
  std::erase(uncut, kSeparator);
  const Reply reply = ParsePieces(options, input);
  TANDEM_CHECK(reply == ParsePieces(options, uncut));
  std::set<std::string> ids;
  for (const text::ToolCall& call : reply.calls) {
    TANDEM_CHECK(call.index == std::ssize(ids) && ids.insert(call.id).second);
    TANDEM_CHECK(text::IsToolName(call.name));
    CheckIsText(call.id);
  }
  TANDEM_CHECK((options & kSingleCallBit) == 0 || reply.calls.size() <= 1);
  return !reply.calls.empty();
}

std::vector<std::string> ReplySeeds() {
  std::vector<std::string> seeds;
  char options = 8 * static_cast<char>(text::Opening::kUndecided);
  for (const text::ToolFormat& format : text::ToolFormats()) {
    const char* name = format.syntax == text::ToolSyntax::kKimi ? "get_time:0" : "get_time";
    const std::string call = format.Write(name, R"({"at": ["é\"}", {"n": -1.5}]})");
    seeds.push_back(fmt::format("{}<th{}ink>\nHm.\n</think>\n\nSure.\n{}{}{}{}{}{}", options++,
                                kSeparator, format.calls_begin, call, kSeparator, format.joint,
                                call, format.calls_end));
  }
  seeds.push_back(
      static_cast<char>(text::ToolSyntax::kQwen) +
      std::string(R"(<tool_call>{"arguments": "{\"a\": 1}", "name": "f"}</tool_call>)"));
  seeds.push_back(static_cast<char>(text::ToolSyntax::kGranite) +
                  std::string(R"(<tool_call>[{"arguments": {"a": 1}, "name": "f"}])"));
  return seeds;
}

const Target kToolCalls("tool_calls", ReplySeeds, ParseReply);

}  // namespace
}  // namespace tandem::fuzz
