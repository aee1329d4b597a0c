#include "server/text/chat/conversation.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "server/text/chat/past_calls.h"
#include "server/text/chat/round_repair.h"
#include "server/text/chat/tool_text.h"

namespace tandem::text {
namespace {

using OrderedJson = nlohmann::ordered_json;

// Marks where the message to continue ends. The space shows whether the template trims content.
constexpr std::string_view kContinueMark = "TANDEM_CONTINUES_HERE ";

std::string_view TrimEnd(std::string_view text) {
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

std::string_view Trim(std::string_view text) {
  return TrimEnd(text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size())));
}

// Returns the text that describes the tools, or an empty one if that is left to the template.
std::string FitTools(const Dialect& dialect, OrderedJson& variables) {
  std::string text;
  if (variables.contains("tools") && !dialect.writes_tools) {
    text = DescribeTools(variables["tools"], *dialect.format);
    if (!dialect.needs_tools) variables.erase("tools");
  }
  if (dialect.needs_tools) variables.emplace("tools", OrderedJson::array());
  return text;
}

// The messages that may take the description of the tools, the best first. An empty entry stands
// for a new system message at the start. Some templates keep only the last system message, some
// only the first, and some none.
std::vector<std::optional<size_t>> PlacesForTools(const OrderedJson& messages) {
  std::optional<size_t> last_leading, last_system, first_user;
  for (size_t i = 0; i < messages.size(); ++i) {
    const OrderedJson& role = messages[i].at("role");
    if (role == "system") last_system = i;
    if (role == "system" && i == (last_leading ? *last_leading + 1 : 0)) last_leading = i;
    if (role == "user" && !first_user) first_user = i;
  }
  std::vector places = {last_leading};
  if (last_system != last_leading) places.push_back(last_system);
  if (last_leading.value_or(0) > 0) places.emplace_back(0);
  if (first_user) places.push_back(first_user);
  return places;
}

// Leaves `variables` as they were.
absl::StatusOr<std::string> RenderWithToolsAt(const ChatTemplate& chat_template,
                                              OrderedJson& variables, const std::string& tools,
                                              std::optional<size_t> place) {
  OrderedJson& messages = variables["messages"];
  if (!place) {
    messages.insert(messages.begin(), OrderedJson{{"role", "system"}, {"content", tools}});
    absl::StatusOr<std::string> text = chat_template.Render(variables);
    messages.erase(0);
    return text;
  }
  const bool is_system = messages[*place].at("role") == "system";
  auto& content = messages[*place]["content"].get_ref<std::string&>();
  std::string other = is_system ? content + "\n\n" + tools : tools + "\n\n" + content;
  content.swap(other);
  absl::StatusOr<std::string> text = chat_template.Render(variables);
  content.swap(other);
  return text;
}

// Puts `tools`, unless it is empty, into the first place that the template renders.
absl::StatusOr<std::string> RenderWithTools(const ChatTemplate& chat_template,
                                            OrderedJson& variables, const std::string& tools) {
  if (tools.empty()) return chat_template.Render(variables);
  absl::Status first_error;
  for (const std::optional<size_t> place : PlacesForTools(variables["messages"])) {
    absl::StatusOr<std::string> text = RenderWithToolsAt(chat_template, variables, tools, place);
    if (text.ok() ? text->find(kToolInstruction) != std::string::npos
                  : absl::IsCancelled(text.status())) {
      return text;
    }
    first_error.Update(text.status());
  }
  RETURN_IF_ERROR(first_error);
  return InvalidArgument("the chat template leaves out every message that could list the tools");
}

bool AsksForReasoning(const Dialect& dialect, const OrderedJson& variables) {
  bool asks = dialect.reasons_by_default;
  for (const char* name : kReasoningSwitches) {
    const OrderedJson value = variables.value(name, OrderedJson());
    if (value == true) return true;
    if (value == false) asks = false;
  }
  return asks;
}

// Whether `prompt` ends with the reasoning and the content of `begun`, which has a </think>, and
// opens that reasoning at most once.
bool KeepsReasoning(std::string_view prompt, std::string_view begun) {
  const auto take = [&](std::string_view end) {
    prompt = TrimEnd(prompt);
    const bool found = prompt.ends_with(end);
    if (found) prompt.remove_suffix(end.size());
    return found;
  };
  const size_t close = begun.rfind(kEndThink);
  std::string_view reasoning = Trim(begun.substr(0, close));
  if (reasoning.starts_with(kThink)) reasoning = Trim(reasoning.substr(kThink.size()));
  if (!take(Trim(begun.substr(close + kEndThink.size()))) || !take(kEndThink) || !take(reasoning)) {
    return false;
  }
  take(kThink);
  return !take(kThink) && !take(kEndThink);
}

// One conversation, adapted to its template.
class Conversation {
 public:
  Conversation(const ChatTemplate& chat_template, const Dialect& dialect, OrderedJson variables)
      : template_(chat_template),
        dialect_(dialect),
        variables_(std::move(variables)),
        tools_(FitTools(dialect, variables_)),
        rounds_(dialect, variables_["messages"]) {}

  // The prompt for a new message.
  absl::StatusOr<ChatPrompt> Begin() {
    ASSIGN_OR_RETURN(std::string text, Render());
    const Opening opening = OpeningAfter(text);
    return ChatPrompt{std::move(text), opening};
  }

  // The prompt that ends within the last message.
  absl::StatusOr<ChatPrompt> Continue() {
    OrderedJson& last = variables_["messages"].back();
    const std::string begun = last["content"];
    if (std::string reasoning = last.value("reasoning_content", ""); !reasoning.empty()) {
      if (!begun.empty()) reasoning.append(kEndThink) += begun;
      return ContinueReasoning(reasoning);
    }
    const bool closes = dialect_.reasons && begun.find(kEndThink) != std::string::npos;
    if (dialect_.reasons && !closes && Trim(begun).starts_with(kThink)) {
      return ContinueReasoning(begun);
    }
    last["content"] = begun + std::string(kContinueMark);
    ASSIGN_OR_RETURN(std::string text, Render());
    const size_t end = text.rfind(TrimEnd(kContinueMark));
    if (end == std::string::npos) {
      if (closes) return ContinueReasoning(begun);
      return InvalidArgument("the chat template leaves out the message that is to be continued");
    }
    const bool trims = text.compare(end, kContinueMark.size(), kContinueMark) != 0;
    text.resize(trims ? TrimEnd(std::string_view(text).substr(0, end)).size() : end);
    if (closes && !KeepsReasoning(text, begun)) return ContinueReasoning(begun);
    if (begun.empty()) return ChatPrompt{text, OpeningAfter(text)};
    std::string_view before = TrimEnd(text);
    before.remove_suffix(std::min(Trim(begun).size(), before.size()));
    const bool open = !closes && TrimEnd(before).ends_with(kThink);
    return ChatPrompt{text, open ? Opening::kMidReasoning : Opening::kContent};
  }

 private:
  absl::StatusOr<std::string> Render() {
    ASSIGN_OR_RETURN(std::string text, RenderWithTools(template_, variables_, tools_));
    return rounds_.Fill(std::move(text));
  }

  Opening OpeningAfter(std::string_view prompt) const {
    if (TrimEnd(prompt).ends_with(kThink)) return Opening::kReasoning;
    if (TrimEnd(prompt).ends_with(kEndThink) || !dialect_.reasons) return Opening::kContent;
    return AsksForReasoning(dialect_, variables_) ? Opening::kReasoningExpected
                                                  : Opening::kUndecided;
  }

  // Templates drop an assistant's reasoning, so the last message's text, `begun`, is appended after
  // the generation prompt instead. It starts within the reasoning, or with <think>.
  absl::StatusOr<ChatPrompt> ContinueReasoning(std::string_view begun) {
    variables_["messages"].erase(variables_["messages"].size() - 1);
    variables_["add_generation_prompt"] = true;
    for (const char* name : kReasoningSwitches) variables_[name] = true;
    ASSIGN_OR_RETURN(std::string text, Render());
    if (!TrimEnd(text).ends_with(kThink)) text += kThink;
    if (Trim(begun).starts_with(kThink)) {
      begun.remove_prefix(begun.find(kThink) + kThink.size());
      if (text.ends_with('\n') && begun.starts_with('\n')) begun.remove_prefix(1);
    }
    text += begun;
    const Opening opening = begun.find(kEndThink) != std::string_view::npos ? Opening::kContent
                            : Trim(begun).empty()                           ? Opening::kReasoning
                                                  : Opening::kMidReasoning;
    return ChatPrompt{std::move(text), opening};
  }

  const ChatTemplate& template_;
  const Dialect& dialect_;
  OrderedJson variables_;
  std::string tools_;
  RepairedRounds rounds_;
};

}  // namespace

absl::StatusOr<ChatPrompt> RenderConversation(const ChatTemplate& chat_template,
                                              const Dialect& dialect, OrderedJson variables,
                                              bool continuing) {
  FitPastCalls(dialect, variables["messages"]);
  Conversation conversation(chat_template, dialect, std::move(variables));
  return continuing ? conversation.Continue() : conversation.Begin();
}

}  // namespace tandem::text
