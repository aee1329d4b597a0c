// Repairs templates that render only the first round of tool calls rightly. A round is an
// assistant's calls and their results. The first templates of DeepSeek-V3 and R1 open the blocks of
// calls and of results once for the whole conversation, and do not always close them.
//
// The repair learns from a first round what the template writes around calls and results. It then
// writes the rounds itself, and shows the template only ordinary assistant's messages.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/chat_template.h"

namespace tandem::text {

struct Dialect;

struct RoundRepair {
  // Returns nothing if the template needs no repair, or if the repair would not give the template's
  // own text for a first round. `dialect` must already tell how the template takes calls.
  static std::optional<RoundRepair> Of(const ChatTemplate& chat_template, const Dialect& dialect);

  // False if the template gets only the calls wrong.
  bool writes_results = false;
  // The text from the end of the calls to the first result, from one result to the next, and from
  // the last one to the assistant's next words.
  std::string before_results;
  std::string between_results;
  std::string after_results;
};

// The rounds of one conversation. The template gets placeholders for them, since it may cut or trim
// an assistant's text.
class RepairedRounds {
 public:
  // Replaces the rounds in `messages`, if the dialect has a repair.
  RepairedRounds(const Dialect& dialect, nlohmann::ordered_json& messages);

  // Puts the rounds in the place of their placeholders. Both texts are marked strings.
  std::string Fill(std::string rendered) const;

 private:
  // Begins each placeholder. It is random, so that no client can write one.
  std::string key_;
  std::vector<std::string> texts_;
};

}  // namespace tandem::text
