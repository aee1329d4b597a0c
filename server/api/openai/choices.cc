#include "server/api/openai/choices.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "server/text/utf8.h"

namespace tandem::server {
namespace {

// A completion's tokens are keys of an object, so different tokens need different names.
std::string TokenName(Token token, std::string_view bytes) {
  if (bytes.empty()) return fmt::format("token_id:{}", token);
  if (text::ValidUtf8Bytes(bytes) == bytes.size()) return std::string(bytes);
  std::string name = "bytes:";
  for (const unsigned char byte : bytes) name += fmt::format("\\x{:02x}", byte);
  return name;
}

void WriteCall(text::ToolCall call, bool stream, JsonWriter& json) {
  json.Raw("{");
  if (stream) json.Raw(R"("index":)").Integer(call.index).Raw(",");
  if (call.id.empty()) {
    json.Raw(R"("function":{)");
  } else {
    json.Raw(R"("id":)").String(std::move(call.id));
    json.Raw(R"(,"type":"function","function":{"name":)").String(std::move(call.name)).Raw(",");
  }
  json.Raw(R"("arguments":)").String(std::move(call.arguments)).Raw("}}");
}

// Appends a list of what `append` appends for each of the items.
template <typename Items, typename Append>
void AppendList(const Items& items, std::string& out, Append append) {
  out += '[';
  for (const auto& item : items) {
    append(item);
    out += ',';
  }
  if (!items.empty()) out.pop_back();
  out += ']';
}

// Leaves the object open.
void AppendChatEntry(const Logprob& scored, const text::Tokenizer& tokenizer, std::string& out) {
  const std::string_view bytes = tokenizer.Bytes(scored.token);
  AppendJsonString(bytes, out += R"({"token":)");
  AppendJsonFloat(scored.logprob, out += R"(,"logprob":)");
  AppendList(bytes, out += R"(,"bytes":)", [&](uint8_t byte) { AppendJsonInteger(byte, out); });
}

// An object from the tokens' names to their log-probabilities, with the chosen token among them.
void AppendTopByName(const TokenLogprobs& position, const text::Tokenizer& tokenizer,
                     std::string& out) {
  std::vector<std::pair<std::string, float>> members;
  const auto set = [&](const Logprob& scored) {
    std::string name = TokenName(scored.token, tokenizer.Bytes(scored.token));
    std::erase_if(members, [&](const auto& member) { return member.first == name; });
    members.emplace_back(std::move(name), scored.logprob);
  };
  for (const Logprob& scored : position.top) set(scored);
  const auto is_chosen = [&](const Logprob& top) { return top.token == position.chosen.token; };
  if (std::ranges::none_of(position.top, is_chosen)) set(position.chosen);
  out += '{';
  for (const auto& [name, logprob] : members) {
    AppendJsonString(name, out);
    AppendJsonFloat(logprob, out += ':');
    out += ',';
  }
  out.back() = '}';
}

// Writes a list with one element for each position, which `append` appends when its turn comes.
template <typename Append>
void WritePositions(const std::shared_ptr<const PackedLogprobs>& logprobs, JsonWriter& json,
                    Append append) {
  json.List(logprobs->blocks(), [logprobs, append](size_t block, std::string& out) {
    for (const TokenLogprobs& position : logprobs->Unpack(block)) {
      append(position, out);
      out += ',';
    }
  });
}

}  // namespace

void WriteMessage(text::Reply reply, bool first, bool stream, bool reasons, JsonWriter& json) {
  json.Raw(first ? R"({"role":"assistant","content":)" : R"({"content":)");
  const bool only_calls = !stream && reply.content.empty() && !reply.calls.empty();
  only_calls ? json.Raw("null") : json.String(std::move(reply.content));
  if (!reply.reasoning.empty()) {
    json.Raw(R"(,"reasoning_content":)").String(std::move(reply.reasoning));
  } else if (reasons) {
    json.Raw(R"(,"reasoning_content":null)");
  }
  for (size_t i = 0; i < reply.calls.size(); ++i) {
    WriteCall(std::move(reply.calls[i]), stream, json.Raw(i == 0 ? R"(,"tool_calls":[)" : ","));
  }
  json.Raw(reply.calls.empty() ? "}" : "]}");
}

void WriteChatLogprobs(PackedLogprobs logprobs, const text::Tokenizer& tokenizer,
                       JsonWriter& json) {
  WritePositions(std::make_shared<const PackedLogprobs>(std::move(logprobs)),
                 json.Raw(R"({"content":)"),
                 [&tokenizer](const TokenLogprobs& position, std::string& out) {
                   AppendChatEntry(position.chosen, tokenizer, out);
                   AppendList(position.top, out += R"(,"top_logprobs":)", [&](const Logprob& top) {
                     AppendChatEntry(top, tokenizer, out);
                     out += '}';
                   });
                   out += '}';
                 });
  json.Raw("}");
}

void WriteCompletionLogprobs(PackedLogprobs logprobs, const text::Tokenizer& tokenizer,
                             JsonWriter& json) {
  const auto shared = std::make_shared<const PackedLogprobs>(std::move(logprobs));
  WritePositions(shared, json.Raw(R"({"tokens":)"),
                 [&tokenizer](const TokenLogprobs& position, std::string& out) {
                   const Token token = position.chosen.token;
                   AppendJsonString(TokenName(token, tokenizer.Bytes(token)), out);
                 });
  WritePositions(shared, json.Raw(R"(,"token_logprobs":)"),
                 [](const TokenLogprobs& position, std::string& out) {
                   if (position.scored) return AppendJsonFloat(position.chosen.logprob, out);
                   out += "null";
                 });
  WritePositions(shared, json.Raw(R"(,"top_logprobs":)"),
                 [&tokenizer](const TokenLogprobs& position, std::string& out) {
                   if (position.scored) return AppendTopByName(position, tokenizer, out);
                   out += "null";
                 });
  WritePositions(shared, json.Raw(R"(,"text_offset":)"),
                 [](const TokenLogprobs& position, std::string& out) {
                   AppendJsonInteger(position.text_offset, out);
                 });
  json.Raw("}");
}

}  // namespace tandem::server
