#include "server/text/chat/conversation.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>

#include "server/text/chat/tool_text.h"

namespace tandem::text {
namespace {

using OrderedJson = nlohmann::ordered_json;

// Marks where the message to continue ends. The space shows whether the template trims content.
constexpr std::string_view kContinueMark = "TANDEM_CONTINUES_HERE ";

std::string_view TrimEnd(std::string_view text) {
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

// Appends to the last of the leading system messages, since some templates keep only that one.
void AddToSystemText(const std::string& text, OrderedJson& messages) {
  const auto other = std::find_if(messages.begin(), messages.end(), [](const OrderedJson& message) {
    return message.at("role") != "system";
  });
  if (other == messages.begin()) {
    messages.insert(other, OrderedJson{{"role", "system"}, {"content", text}});
  } else {
    (*std::prev(other))["content"].get_ref<std::string&>() += "\n\n" + text;
  }
}

// Sorts tool results into the order of their calls. Most formats write no ids, so position is all
// that tells the model which call a result belongs to.
void OrderResults(OrderedJson::array_t& messages) {
  const auto is_result = [](const OrderedJson& message) { return message.at("role") == "tool"; };
  for (auto caller = messages.begin(); caller != messages.end(); ++caller) {
    if (!caller->contains("tool_calls")) continue;
    absl::flat_hash_map<std::string, int> positions;
    int position = 0;
    for (const OrderedJson& call : caller->at("tool_calls")) {
      positions.try_emplace(call.value("id", ""), position++);
    }
    const std::span results(caller + 1, std::find_if_not(caller + 1, messages.end(), is_result));
    std::multimap<int, OrderedJson> ordered;
    for (OrderedJson& result : results) {
      const auto found = positions.find(result.value("tool_call_id", ""));
      ordered.emplace(found == positions.end() ? position : found->second, std::move(result));
    }
    auto next = results.begin();
    for (auto& entry : ordered) *next++ = std::move(entry.second);
  }
}

// Kimi's templates write a call's id in the place of its name.
void NameCallsInIds(OrderedJson& messages) {
  absl::flat_hash_map<std::string, std::string> renamed;
  int number = 0;
  for (OrderedJson& message : messages) {
    if (const auto found = renamed.find(message.value("tool_call_id", ""));
        found != renamed.end()) {
      message["tool_call_id"] = found->second;
    }
    if (!message.contains("tool_calls")) continue;
    renamed.clear();
    for (OrderedJson& call : message["tool_calls"]) {
      const std::string id = call.value("id", "");
      const std::string head = "functions." + call["function"].value("name", "") + ":";
      if (!id.starts_with(head)) call["id"] = head + std::to_string(number);
      if (!id.empty()) renamed[id] = call["id"];
      ++number;
    }
  }
}

void FitTools(const Dialect& dialect, OrderedJson& variables) {
  OrderResults(variables["messages"].get_ref<OrderedJson::array_t&>());
  if (variables.contains("tools") && !dialect.writes_tools) {
    const std::string text = DescribeTools(variables["tools"], *dialect.format);
    variables.erase("tools");
    AddToSystemText(text, variables["messages"]);
  }
  if (!dialect.writes_calls) return InlineCalls(*dialect.format, variables["messages"]);
  if (dialect.format->syntax == ToolSyntax::kKimi) NameCallsInIds(variables["messages"]);
  for (OrderedJson& message : variables["messages"]) {
    if (dialect.calls_need_null && message.contains("tool_calls")) message["content"] = nullptr;
  }
}

// `begun` is the end of `prompt` that the assistant is taken to have written.
Opening OpeningOf(const Dialect& dialect, std::string_view prompt, std::string_view begun) {
  if (TrimEnd(prompt).ends_with(kThink)) return Opening::kReasoning;
  if (TrimEnd(prompt).ends_with(kEndThink)) return Opening::kContent;
  if (begun.empty()) return dialect.reasons ? Opening::kUndecided : Opening::kContent;
  if (begun.find(kEndThink) != std::string_view::npos) return Opening::kContent;
  prompt.remove_suffix(std::min(begun.size(), prompt.size()));
  const bool open =
      TrimEnd(prompt).ends_with(kThink) || (dialect.reasons && begun.starts_with(kThink));
  return open ? Opening::kMidReasoning : Opening::kContent;
}

// Templates drop an assistant's reasoning, so reasoning that is to be continued is appended after
// the generation prompt instead.
absl::StatusOr<ChatPrompt> ContinueReasoning(const ChatTemplate& chat_template,
                                             OrderedJson variables) {
  const OrderedJson last = std::move(variables["messages"].back());
  variables["messages"].erase(variables["messages"].size() - 1);
  variables["add_generation_prompt"] = true;
  for (const char* name : kReasoningSwitches) variables[name] = true;
  ASSIGN_OR_RETURN(std::string text, chat_template.Render(variables));
  if (!TrimEnd(text).ends_with(kThink)) text += kThink;
  text += last.at("reasoning_content").get<std::string>();
  const std::string content = last.at("content");
  if (content.empty()) return ChatPrompt{std::move(text), Opening::kMidReasoning};
  return ChatPrompt{text.append(kEndThink) + content, Opening::kContent};
}

}  // namespace

absl::StatusOr<ChatPrompt> RenderConversation(const ChatTemplate& chat_template,
                                              const Dialect& dialect, OrderedJson variables,
                                              bool continuing) {
  FitTools(dialect, variables);
  if (!continuing) {
    ASSIGN_OR_RETURN(const std::string text, chat_template.Render(variables));
    return ChatPrompt{text, OpeningOf(dialect, text, "")};
  }
  OrderedJson& last = variables["messages"].back();
  if (!last.value("reasoning_content", "").empty()) {
    return ContinueReasoning(chat_template, std::move(variables));
  }
  const std::string begun = last["content"];
  last["content"] = begun + std::string(kContinueMark);
  ASSIGN_OR_RETURN(std::string text, chat_template.Render(variables));
  const size_t end = text.rfind(TrimEnd(kContinueMark));
  if (end == std::string::npos) {
    return InvalidArgument("the chat template leaves out the message that is to be continued");
  }
  const bool trims = text.compare(end, kContinueMark.size(), kContinueMark) != 0;
  text.resize(trims ? TrimEnd(std::string_view(text).substr(0, end)).size() : end);
  return ChatPrompt{text, OpeningOf(dialect, text, begun)};
}

}  // namespace tandem::text
