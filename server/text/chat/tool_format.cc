#include "server/text/chat/tool_format.h"

#include <absl/strings/ascii.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace tandem::text {
namespace {

// In the order of ToolSyntax.
constexpr std::array kToolFormats = {
    ToolFormat{.syntax = ToolSyntax::kDeepSeekV3,
               .calls_begin = "<｜tool▁calls▁begin｜>",
               .call_begin = "<｜tool▁call▁begin｜>",
               .before_name = "function<｜tool▁sep｜>",
               .after_name = "\n```json\n",
               .after_arguments = "\n```",
               .call_end = "<｜tool▁call▁end｜>",
               .joint = "\n",
               .calls_end = "<｜tool▁calls▁end｜>"},
    ToolFormat{.syntax = ToolSyntax::kDeepSeekV31,
               .calls_begin = "<｜tool▁calls▁begin｜>",
               .call_begin = "<｜tool▁call▁begin｜>",
               .after_name = "<｜tool▁sep｜>",
               .call_end = "<｜tool▁call▁end｜>",
               .calls_end = "<｜tool▁calls▁end｜>"},
    ToolFormat{.syntax = ToolSyntax::kKimi,
               .calls_begin = "<|tool_calls_section_begin|>",
               .call_begin = "<|tool_call_begin|>",
               .before_name = "functions.",
               .after_name = "<|tool_call_argument_begin|>",
               .call_end = "<|tool_call_end|>",
               .calls_end = "<|tool_calls_section_end|>"},
    ToolFormat{.syntax = ToolSyntax::kQwen,
               .call_begin = "<tool_call>",
               .before_name = "\n{\"name\": \"",
               .after_name = "\", \"arguments\": ",
               .after_arguments = "}\n",
               .call_end = "</tool_call>",
               .joint = "\n"},
    // Granite 3.1's template asks for the first marker, but the model writes the second.
    ToolFormat{.syntax = ToolSyntax::kGranite,
               .calls_begin = "<|tool_call|>[",
               .before_name = "{\"name\": \"",
               .after_name = "\", \"arguments\": ",
               .after_arguments = "}",
               .joint = ", ",
               .calls_end = "]",
               .list_markers = {"<|tool_call|>", "<tool_call>"}},
};

}  // namespace

std::string ToolFormat::Write(std::string_view name, std::string_view arguments) const {
  return fmt::format("{}{}{}{}{}{}{}", call_begin, before_name, name, after_name, arguments,
                     after_arguments, call_end);
}

std::span<const ToolFormat> ToolFormats() { return kToolFormats; }

const ToolFormat& FormatOf(ToolSyntax syntax) { return kToolFormats[static_cast<int>(syntax)]; }

std::vector<std::string_view> PartMarkers() {
  std::vector markers = {kThink, kEndThink};
  for (const ToolFormat& format : kToolFormats) {
    for (const std::string_view marker : format.Openers()) {
      if (!marker.empty() && std::ranges::count(markers, marker) == 0) markers.push_back(marker);
    }
  }
  return markers;
}

bool IsToolName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxToolNameBytes && std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("_-.:/").find(c) != std::string_view::npos;
  });
}

}  // namespace tandem::text
