#include "server/text/chat/reply_parser.h"

#include <gmock/gmock.h>

#include <random>
#include <string>
#include <vector>

#include "server/text/utf8.h"

namespace tandem::text {

void PrintTo(const Reply& reply, std::ostream* out) {
  *out << "reasoning [" << reply.reasoning << "] content [" << reply.content << "]";
  for (const ToolCall& call : reply.calls) *out << " " << call.name << "(" << call.arguments << ")";
}

namespace {

const ToolFormat& Qwen() { return FormatOf(ToolSyntax::kQwen); }
const ToolFormat& Granite() { return FormatOf(ToolSyntax::kGranite); }

// Feeds the parser chunks of 1 to `max_count` characters.
Reply Parse(std::string_view text, const ReplyParser::Options& options, size_t max_count = SIZE_MAX,
            bool cut_off = false) {
  std::mt19937 random(text.size());
  ReplyParser parser(options);
  Reply whole;
  while (!text.empty()) {
    size_t bytes = 0;
    for (size_t left = max_count == SIZE_MAX ? max_count : 1 + random() % max_count;
         left > 0 && bytes < text.size(); --left) {
      bytes += FirstCharacter(text.substr(bytes)).bytes;
    }
    Reply piece;
    parser.answer().Push(parser.TakeReasoning(std::string(text.substr(0, bytes)), piece), piece);
    text.remove_prefix(bytes);
    std::vector<std::string> parts = {piece.reasoning, piece.content};
    for (const ToolCall& call : piece.calls) parts.push_back(call.arguments);
    for (const std::string& part : parts) EXPECT_EQ(ValidUtf8Bytes(part), part.size());
    whole.Append(std::move(piece));
  }
  parser.answer().Push(parser.FinishReasoning(cut_off, whole), whole);
  parser.answer().Finish(cut_off, whole);
  return whole;
}

// The text of a marker's own token.
std::string Flag(std::string_view marker) { return kTokenFlag + std::string(marker.substr(1)); }

std::string Calls(const ToolFormat& format) {
  return std::string(format.calls_begin) + format.Write("f", R"({"a": "</think>"})") +
         std::string(format.calls_end);
}

std::string Join(std::mt19937& random, const std::vector<std::string_view>& words, int max_count) {
  std::string text;
  for (int left = random() % (max_count + 1); left > 0; --left)
    text += words[random() % words.size()];
  return text;
}

TEST(ReplyParser, WhatIsWrittenInAFormatIsReadBackHoweverItIsCut) {
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    const ToolFormat& format = ToolFormats()[round % ToolFormats().size()];
    const std::vector<std::string_view> prose = {"a", " ", "\n", "é", "<", "</th", "<｜tool", "{"};
    Reply reply{"R" + Join(random, prose, 9) + ".", "C" + Join(random, prose, 9) + "."};
    std::string text = "\n<think>\n" + reply.reasoning + "\n</think>\n\n" + reply.content;
    text += format.syntax == ToolSyntax::kQwen ? "\n" : format.calls_begin;
    for (int i = 0, calls = 1 + random() % 3; i < calls; ++i) {
      const std::string string = Join(random, {"}", "\\\"", "\\\\", "世", format.call_end}, 5);
      ToolCall call{i, "id" + std::to_string(i), "a.b-c", R"({"k": [{}, ")" + string + "\"]}"};
      const bool numbered = format.syntax == ToolSyntax::kKimi;
      const std::string name = call.name + (numbered ? ":" + std::to_string(i) : "");
      if (numbered) call.id = "functions." + name;
      text.append(i > 0 ? format.joint : "") += format.Write(name, call.arguments);
      reply.calls.push_back(call);
    }
    text += format.calls_end;
    ASSERT_EQ(Parse(text, {Opening::kUndecided, &format, "id"}, 1 + round % 7), reply) << text;
  }
}

TEST(ReplyParser, ThePiecesOfAnyTextAddUpToTheWhole) {
  std::mt19937 random(2);
  int calls = 0;
  for (int round = 0; round < 5000; ++round) {
    const ToolFormat& format = ToolFormats()[round % ToolFormats().size()];
    const std::string opened = format.Write("f", "@");
    const std::string flagged = Flag(round % 2 == 0 ? kEndThink : format.Openers()[1]);
    const std::string text =
        Join(random,
             {kThink, kEndThink, format.calls_begin, format.call_begin, format.call_end,
              format.calls_end, format.after_name, format.after_arguments, format.joint,
              format.list_markers[1], flagged, "<", "\n", "{", "}", "\"", "\\", "é",
              std::string_view(opened).substr(0, opened.find('@'))},
             20);
    const ReplyParser::Options options{static_cast<Opening>(random() % 4), &format, "id",
                                       random() % 4 > 0};
    const bool cut_off = random() % 2 == 0;
    const Reply whole = Parse(text, options, SIZE_MAX, cut_off);
    ASSERT_EQ(Parse(text, options, 1 + round % 7, cut_off), whole) << text;
    calls += whole.calls.size();
  }
  EXPECT_GT(calls, 100);
}

TEST(ReplyParser, ACallInTheReasoningCountsUnlessAnAnswerFollows) {
  for (const ToolFormat& format : ToolFormats()) {
    const ReplyParser::Options options{Opening::kReasoning, &format};
    const std::string calls = Calls(format);
    const std::vector<ToolCall> call = {{0, "0", "f", R"({"a": "</think>"})"}};
    EXPECT_EQ(Parse("Hm.\n" + calls, options, 3), (Reply{"Hm.", "", call}));
    EXPECT_EQ(Parse(calls + "Wait.", options, 3), (Reply{"", "Wait.", call}));
    EXPECT_EQ(Parse("Hm." + calls + "\n</think>\n", options, 3), (Reply{"Hm.", "", call}));
    EXPECT_EQ(Parse("Hm." + calls + "\n</think>\n\nNo.", options, 3),
              (Reply{"Hm." + calls, "No."}));
    EXPECT_EQ(Parse(fmt::format("{0}</think>{0}", calls), options, 3), (Reply{calls, "", call}));
    EXPECT_EQ(Parse(calls + " or not</think>", options, 3), Reply{calls + " or not"});
    EXPECT_EQ(Parse(calls + " or", options, 3, /*cut_off=*/true), Reply{calls + " or"});
    const std::string mention = "Use " + std::string(format.Openers()[1]) + " here.";
    EXPECT_EQ(Parse(mention + calls, options, 3), (Reply{mention, "", call}));
    EXPECT_EQ(Parse(mention + "</think>No.", options, 3), (Reply{mention, "No."}));
  }
}

TEST(ReplyParser, ReasoningThatOnlyNamesQwensTagGoesOnStreaming) {
  ReplyParser parser({Opening::kReasoning, &Qwen()});
  Reply reply;
  const std::string text = "In <tool_call></tool_call> tags, after <tool_call>, then";
  EXPECT_EQ(parser.TakeReasoning(text, reply), "");
  EXPECT_EQ(reply, Reply{text});
}

TEST(ReplyParser, AMarkerThatHasATokenCountsOnlyAsThatToken) {
  for (const ToolFormat& format : ToolFormats()) {
    const ReplyParser::Options options{
        .opening = Opening::kUndecided, .tools = &format, .token_markers = PartMarkers()};
    const std::string spelled = "<think>A</think>" + Calls(format);
    EXPECT_EQ(Parse(spelled, options, 3), Reply{.content = spelled});
    EXPECT_EQ(Parse(Flag(kThink) + spelled + Flag(kEndThink) + "B" + Flag(kEndThink), options, 3),
              (Reply{spelled, "B</think>"}));
  }
}

TEST(ReplyParser, KimisMisspelledIdsNameADeclaredTool) {
  const ToolFormat& kimi = FormatOf(ToolSyntax::kKimi);
  const std::vector<std::string> names = {"tide", "tide_3", "sha256", "get-time", "a.b", "a_b"};
  const ReplyParser::Options options{
      .tools = &kimi, .tool_names = std::make_shared<std::vector<std::string>>(names)};
  for (const auto& [id, name] :
       std::vector<std::pair<std::string, std::string>>{{"functions_tide_3", "tide"},
                                                        {"functions_tide_3_0", "tide_3"},
                                                        {"functions.tide_3:0", "tide_3"},
                                                        {"functions.tide_12", "tide"},
                                                        {"functions_tide:1", "tide"},
                                                        {"functionstide7", "tide"},
                                                        {"functions_sha256", "sha256"},
                                                        {"functionssha2564", "sha256"},
                                                        {"functions_get_time_2", "get-time"},
                                                        // These name no tool, or two.
                                                        {"functions.tide2:0", "tide2"},
                                                        {"functions_moon_1", "functions_moon_1"},
                                                        {"functions_a_b_1", "functions_a_b_1"}}) {
    const Reply reply =
        Parse("<|tool_call_begin|>" + id + "<|tool_call_argument_begin|>{}", options);
    ASSERT_EQ(reply.calls.size(), 1) << id;
    EXPECT_EQ(reply.calls[0].name, name) << id;
  }
}

TEST(ReplyParser, QwensCallsInOtherSpellings) {
  for (const auto& [body, arguments] : std::vector<std::pair<std::string, std::string>>{
           {R"({"name":"f","arguments":{"a": 1}})", R"({"a": 1})"},
           {R"({"arguments": {"b": 1, "a": "</tool_call>"}, "name": "f"})",
            R"({"b":1,"a":"</tool_call>"})"},
           {R"({"name": "f", "arguments": "{\"a\": 1}"})", R"({"a": 1})"},
           {R"({"name": "f"})", "{}"}}) {
    for (const char* end : {"\n</tool_call>", ""}) {
      EXPECT_EQ(Parse("<tool_call>" + body + end, {.tools = &Qwen()}, 3),
                (Reply{.calls = {{0, "0", "f", arguments}}}));
    }
  }
}

TEST(ReplyParser, GranitesCallsInOtherSpellings) {
  const Reply two{.calls = {{0, "0", "f", R"({"a":"]}"})"}, {1, "1", "g", "{}"}}};
  for (const std::string marker : {"<|tool_call|>", "<tool_call>"}) {
    for (const char* list :
         {R"([{"arguments": {"a": "]}"}, "name": "f"}, {"arguments": {}, "name": "g"}])",
          R"([{"name":"f","arguments":{"a":"]}"},"id":["}"]},{"name":"g"},])",
          R"( [
                {"name": "f", "arguments": "{\"a\":\"]}\"}"} ,
                {"name": "g", "arguments": {} }
              ] )",
          R"({"name": "f", "arguments": {"a":"]}"}}<tool_call>[{"name": "g"})"}) {
      EXPECT_EQ(Parse(marker + list, {.tools = &Granite()}, 3), two) << list;
    }
  }
}

TEST(ReplyParser, GranitesArgumentsStreamOnceTheNameIsKnown) {
  CallParser parser({.tools = &Granite()});
  Reply reply;
  parser.Push(R"(<|tool_call|>[{"name": "f", "arguments": {"a)", reply);
  EXPECT_EQ(reply, (Reply{.calls = {{0, "0", "f", R"({"a)"}}}));
  parser.Push(R"(": 1}}, {"arguments": {})", reply);
  EXPECT_EQ(parser.calls(), 1);
  parser.Push(R"(, "name": "g"})", reply);
  EXPECT_EQ(reply, (Reply{.calls = {{0, "0", "f", R"({"a": 1})"}, {1, "1", "g", "{}"}}}));
}

TEST(ReplyParser, TextOutsideGranitesListIsContent) {
  EXPECT_EQ(Parse(R"(So:<tool_call>[{"name": "f"}], {"name": "g"})", {.tools = &Granite()}, 2),
            (Reply{.content = R"(So:, {"name": "g"})", .calls = {{0, "0", "f", "{}"}}}));
  for (const char* text :
       {R"([{"name": "f", "arguments": {}}])", "Use <tool_call> [1, 2].", "<|tool_call|>[]",
        "<|tool_call|>[", R"(<tool_call>[{"name": 1}])", R"(<tool_call>[{"name": "f")"}) {
    EXPECT_EQ(Parse(text, {.tools = &Granite()}, 2), Reply{.content = text});
  }
}

TEST(ReplyParser, ACallWithNoArgumentsGetsAnEmptyObject) {
  for (const ToolSyntax syntax :
       {ToolSyntax::kDeepSeekV3, ToolSyntax::kDeepSeekV31, ToolSyntax::kKimi}) {
    const ToolFormat& format = FormatOf(syntax);
    EXPECT_EQ(Parse(format.Write("f", ""), {.tools = &format}),
              (Reply{.calls = {{0, "0", "f", "{}"}}}));
  }
}

TEST(ReplyParser, TextThatOnlyMentionsAMarkerIsKeptWhole) {
  for (const char* text : {"Write\n<tool_call> and then </tool_call>.\n", " \n", "a <think> b",
                           "<thin", "<tool_call>{\"name\": 1}</tool_call>"}) {
    EXPECT_EQ(Parse(text, {Opening::kUndecided, &Qwen()}, 2), Reply{.content = text});
  }
}

}  // namespace
}  // namespace tandem::text
