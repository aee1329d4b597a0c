// Small conversations whose rendering shows what a chat template does with tool calls.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "server/text/chat_template.h"

namespace tandem::text::probes {

inline constexpr std::string_view kName = "probe_tool";
inline constexpr std::string_view kDescription = "Probes.";
inline constexpr std::string_view kArguments = R"({"probe": 1})";

inline bool Has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}
int Count(std::string_view text, std::string_view part);

nlohmann::ordered_json Message(std::string_view role, std::string_view content);

// A template's variables: one user's message, a generation prompt, and the tool if it is wanted.
nlohmann::ordered_json Variables(bool with_tool);

// An assistant's message that calls the tool `count` times. The ids are as Kimi writes them, and
// are numbered from `first`.
nlohmann::ordered_json Caller(nlohmann::ordered_json content, bool parsed_arguments, int first = 0,
                              int count = 1);

// The result of the call with this number, and its content.
nlohmann::ordered_json Result(int number);
std::string ResultText(int number);

// Returns an empty string if the template fails.
std::string Render(const ChatTemplate& chat_template, const nlohmann::ordered_json& variables);

}  // namespace tandem::text::probes
