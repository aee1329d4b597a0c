#include "server/text/chat/past_calls.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "server/text/chat/tool_text.h"

namespace tandem::text {
namespace {

using OrderedJson = nlohmann::ordered_json;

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

// Kimi's templates write a call's id in the place of its name, and again beside its result. Some
// make the call's id themselves, and the result must then get that one.
void NameCallsInIds(Dialect::Numbering numbering, OrderedJson& messages) {
  // For the latest calls that still lack a result: the client's id, and the new one.
  std::multimap<std::string, std::string> renamed;
  int number = 0;
  for (OrderedJson& message : messages) {
    if (message.at("role") == "tool") {
      const std::string id = message.value("tool_call_id", "");
      if (const auto found = renamed.lower_bound(id);
          found != renamed.end() && found->first == id) {
        message["tool_call_id"] = std::move(renamed.extract(found).mapped());
      }
    }
    if (!message.contains("tool_calls")) continue;
    renamed.clear();
    if (numbering == Dialect::Numbering::kWithinMessage) number = 0;
    std::set<std::string> taken;
    for (OrderedJson& call : message["tool_calls"]) {
      const std::string given = call.value("id", "");
      const std::string head = "functions." + call["function"].value("name", "") + ":";
      const bool keeps = numbering == Dialect::Numbering::kFromId && given.starts_with(head);
      std::string id = keeps ? given : head + std::to_string(number);
      while (!taken.insert(id).second) id = head + std::to_string(++number);
      ++number;
      call["id"] = id;
      renamed.emplace(given, std::move(id));
    }
  }
}

}  // namespace

void FitPastCalls(const Dialect& dialect, OrderedJson& messages) {
  OrderResults(messages.get_ref<OrderedJson::array_t&>());
  if (dialect.format->syntax == ToolSyntax::kKimi) NameCallsInIds(dialect.numbering, messages);
  if (!dialect.writes_calls) return InlineCalls(*dialect.format, messages);
  if (dialect.repair) return;
  for (OrderedJson& message : messages) {
    if (!message.contains("tool_calls")) continue;
    const auto* content = message["content"].get_ptr<const std::string*>();
    if (dialect.calls_need_null ||
        (dialect.text_adds_turn && content != nullptr && content->empty())) {
      message["content"] = nullptr;
    }
  }
}

}  // namespace tandem::text
