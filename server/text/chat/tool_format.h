// The markup in which models write their reasoning and their tool calls.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::text {

inline constexpr std::string_view kThink = "<think>";
inline constexpr std::string_view kEndThink = "</think>";
inline constexpr size_t kMaxToolNameBytes = 128;

enum class ToolSyntax { kDeepSeekV3, kDeepSeekV31, kKimi, kQwen, kGranite };

// A reply's calls are `calls_begin CALL joint CALL ... calls_end`, and a CALL is
// `call_begin before_name NAME after_name ARGUMENTS after_arguments call_end`.
// Kimi's NAME ends in a colon and a number.
struct ToolFormat {
  ToolSyntax syntax;
  std::string_view calls_begin;
  std::string_view call_begin;
  std::string_view before_name;
  std::string_view after_name;
  std::string_view after_arguments;
  std::string_view call_end;
  std::string_view joint;
  std::string_view calls_end;
  // Set if the calls are one JSON list that follows either of these markers. Such a format has no
  // `call_begin` or `call_end`, and its `calls_begin` is the first marker and the opening bracket.
  std::array<std::string_view, 2> list_markers;

  bool IsJsonList() const { return !list_markers[0].empty(); }
  // Whether a call is a JSON object, whose keys a model may write in any order.
  bool CallsAreObjects() const { return before_name.find('{') != std::string_view::npos; }

  // The markers by which calls may begin. One of them may be empty.
  std::array<std::string_view, 2> Openers() const {
    return IsJsonList() ? list_markers : std::array{calls_begin, call_begin};
  }

  // Returns the text of one CALL.
  std::string Write(std::string_view name, std::string_view arguments) const;
};

std::span<const ToolFormat> ToolFormats();
const ToolFormat& FormatOf(ToolSyntax syntax);

// The markers that move a reply from one of its parts to another: those of reasoning, and every
// format's openers. If the vocabulary has a token for one of them, only that token counts, and the
// same characters in other tokens are text.
std::vector<std::string_view> PartMarkers();

// Whether `name` is 1 to kMaxToolNameBytes letters, digits and `_-.:/`, which every format can
// carry.
bool IsToolName(std::string_view name);

}  // namespace tandem::text
