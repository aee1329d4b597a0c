#include "server/text/chat/round_repair.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <random>
#include <span>
#include <utility>

#include "server/text/chat/dialect.h"
#include "server/text/chat/probes.h"
#include "server/text/chat/tool_text.h"
#include "server/text/marked_text.h"

namespace tandem::text {
namespace {

using OrderedJson = nlohmann::ordered_json;
using Messages = std::span<OrderedJson>;

// Returns the messages from the first one on that does not have `role`.
Messages SkipRole(Messages messages, const char* role) {
  while (!messages.empty() && messages.front().at("role") == role) messages = messages.subspan(1);
  return messages;
}

bool StartsWithRole(Messages messages, const char* role) {
  return !messages.empty() && messages.front().at("role") == role;
}

std::string WriteResults(const RoundRepair& repair, Messages results) {
  std::string text;
  std::string_view before = repair.before_results;
  for (const OrderedJson& result : results) {
    text += std::exchange(before, repair.between_results);
    text += AsClientText(result.at("content").get_ref<const std::string&>());
  }
  return text;
}

// The conversation's last results are the first that the template sees, so it renders them rightly
// unless calls or a user's message follow. It alone knows how the prompt must end after them.
bool LeavesToTemplate(Messages after, const OrderedJson* last_result) {
  if (after.data() <= last_result) return false;
  after = SkipRole(after, "system");
  return after.empty() || (StartsWithRole(after, "assistant") && !after[0].contains("tool_calls"));
}

// Takes an assistant's message from the front of `rest`, with the results and the assistant's
// messages that continue it, and returns their text. System messages among them go to `kept`.
std::string TakeRounds(const Dialect& dialect, const OrderedJson* last_result, Messages& rest,
                       OrderedJson& kept) {
  const RoundRepair& repair = *dialect.repair;
  std::string text;
  while (true) {
    text += WriteTurn(*dialect.format, rest.front());
    rest = rest.subspan(1);
    const Messages after = SkipRole(rest, "tool");
    const Messages results = rest.first(rest.size() - after.size());
    if (results.empty() || !repair.writes_results || LeavesToTemplate(after, last_result)) break;
    text += WriteResults(repair, results) + repair.after_results;
    rest = SkipRole(after, "system");
    for (OrderedJson& system : after.first(after.size() - rest.size())) {
      kept.push_back(std::move(system));
    }
    if (!StartsWithRole(rest, "assistant")) break;
  }
  return text;
}

std::string WithoutMarks(std::string_view marked) {
  return MarkedText::Parse(marked, Origin::kTemplate).str();
}

// Returns the text between `from` and the next `to`, or the end if `to` is empty.
std::optional<std::string> TextBetween(const std::string& text, std::string_view from,
                                       std::string_view to) {
  const size_t found = text.find(from);
  if (found == std::string::npos) return std::nullopt;
  const size_t begin = found + from.size();
  const size_t end = to.empty() ? text.size() : text.find(to, begin);
  if (end == std::string::npos) return std::nullopt;
  return text.substr(begin, end - begin);
}

// A probe conversation that grows by rounds.
struct RoundsProbe {
  void AddRound(int count) {
    OrderedJson& messages = variables["messages"];
    messages.push_back(probes::Caller(dialect.takes_null ? OrderedJson() : OrderedJson(""),
                                      dialect.parsed_arguments, next_call, count));
    calls.push_back(WithoutMarks(WriteTurn(*dialect.format, messages.back())));
    OrderedJson::array_t& added = results.emplace_back();
    for (int i = 0; i < count; ++i) {
      messages.push_back(added.emplace_back(probes::Result(next_call++)));
    }
  }

  void AddMessage(std::string_view role, std::string_view content) {
    variables["messages"].push_back(probes::Message(role, content));
  }

  const Dialect& dialect;
  OrderedJson variables = probes::Variables(/*with_tool=*/true);
  int next_call = 0;
  // For each round: the right text of its calls, and its results.
  std::vector<std::string> calls;
  std::vector<OrderedJson::array_t> results;
};

// Tries rounds of several sizes, followed by calls, by a user's message and by nothing. Returns
// whether any calls are wrong, and sets `repair.writes_results` if any results are. `closing` is
// the text that must follow a round's last result.
bool FindFaults(const ChatTemplate& chat_template, const Dialect& dialect,
                const std::string& closing, RoundRepair& repair) {
  RoundsProbe probe{dialect};
  for (const int count : {1, 3, 2}) probe.AddRound(count);
  probe.AddMessage("user", "Go on.");
  probe.AddRound(4);
  const std::string text = probes::Render(chat_template, probe.variables);
  if (text.empty()) return false;
  // A template that writes ids or names beside results has no fixed text to repeat.
  const bool fixed = !probes::Has(repair.before_results + repair.between_results, probes::kName);
  repair.writes_results =
      fixed && std::ranges::any_of(probe.results, [&](auto& results) {
        return !probes::Has(text, WithoutMarks(WriteResults(repair, results)) + closing);
      });
  size_t at = 0;
  for (const std::string& calls : probe.calls) {
    at = text.find(calls, at);
    if (at == std::string::npos) return true;
    at += calls.size();
  }
  return false;
}

}  // namespace

std::optional<RoundRepair> RoundRepair::Of(const ChatTemplate& chat_template,
                                           const Dialect& dialect) {
  // The first V3 template closes a block of calls at its second call, so two calls it is.
  RoundsProbe probe{dialect};
  probe.AddRound(2);
  OrderedJson unprompted = probe.variables;
  unprompted["add_generation_prompt"] = false;
  probe.AddMessage("assistant", "Done.");
  probe.AddMessage("user", "Thanks.");
  const std::string text = probes::Render(chat_template, probe.variables);
  const std::string first = probes::ResultText(0);
  const std::string second = probes::ResultText(1);
  const auto before = TextBetween(text, probe.calls[0], first);
  const auto between = TextBetween(text, first, second);
  const auto after = TextBetween(text, second, "Done.");
  auto closing = TextBetween(probes::Render(chat_template, unprompted), second, "");
  if (!before || !between || !after || !closing) return std::nullopt;
  closing->erase(std::ranges::mismatch(*closing, *after).in1, closing->end());

  RoundRepair repair{
      .before_results = *before, .between_results = *between, .after_results = *after};
  const bool wrong_calls = FindFaults(chat_template, dialect, *closing, repair) ||
                           dialect.calls_need_null || dialect.text_adds_turn;
  if (!wrong_calls && !repair.writes_results) return std::nullopt;
  Dialect repaired = dialect;
  repaired.repair = repair;
  const RepairedRounds rounds(repaired, probe.variables["messages"]);
  if (WithoutMarks(rounds.Fill(probes::Render(chat_template, probe.variables))) != text) {
    return std::nullopt;
  }
  return repair;
}

RepairedRounds::RepairedRounds(const Dialect& dialect, OrderedJson& messages) {
  if (!dialect.repair) return;
  thread_local std::random_device device;
  key_ = fmt::format("ROUND{:08x}{:08x}-", device(), device());
  Messages rest = messages.get_ref<OrderedJson::array_t&>();
  const OrderedJson* last_result = rest.data();
  for (const OrderedJson& message : rest) {
    if (message.at("role") == "tool") last_result = &message;
  }
  OrderedJson kept = OrderedJson::array();
  while (!rest.empty()) {
    OrderedJson& message = rest.front();
    if (StartsWithRole(rest, "assistant") &&
        (message.contains("tool_calls") || StartsWithRole(rest.subspan(1), "tool"))) {
      texts_.push_back(TakeRounds(dialect, last_result, rest, kept));
      message["content"] = fmt::format("{}{}.", key_, texts_.size() - 1);
      message.erase("tool_calls");
    } else {
      rest = rest.subspan(1);
    }
    kept.push_back(std::move(message));
  }
  messages = std::move(kept);
}

std::string RepairedRounds::Fill(std::string rendered) const {
  if (texts_.empty()) return rendered;
  std::string text;
  std::string_view rest = rendered;
  for (size_t at = rest.find(key_); at != std::string_view::npos; at = rest.find(key_)) {
    text += rest.substr(0, at);
    rest.remove_prefix(at + key_.size());
    size_t index = SIZE_MAX;
    const char* end = std::from_chars(rest.data(), rest.data() + rest.size(), index).ptr;
    if (index >= texts_.size()) continue;
    text += texts_[index];
    rest.remove_prefix(std::min<size_t>(end + 1 - rest.data(), rest.size()));
  }
  return text.append(rest);
}

}  // namespace tandem::text
