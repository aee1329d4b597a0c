#include "server/api/openai/choices.h"

#include <nlohmann/json.hpp>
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

Json CallJson(const text::ToolCall& call, bool stream) {
  Json json = Json::object();
  if (stream) json["index"] = call.index;
  if (!call.id.empty()) {
    json["id"] = call.id;
    json["type"] = "function";
    json["function"]["name"] = call.name;
  }
  json["function"]["arguments"] = call.arguments;
  return json;
}

}  // namespace

Json MessageJson(const text::Reply& reply, bool first, bool stream, bool reasons) {
  Json message = Json::object();
  if (first) message["role"] = "assistant";
  const bool only_calls = !stream && reply.content.empty() && !reply.calls.empty();
  message["content"] = only_calls ? Json() : Json(reply.content);
  if (reasons) message["reasoning_content"] = nullptr;
  if (!reply.reasoning.empty()) message["reasoning_content"] = reply.reasoning;
  for (const text::ToolCall& call : reply.calls) {
    message["tool_calls"].push_back(CallJson(call, stream));
  }
  return message;
}

Json ChatLogprobs(const ChoiceDelta& delta, const text::Tokenizer& tokenizer) {
  const auto entry = [&](const Logprob& scored) {
    const std::string_view bytes = tokenizer.Bytes(scored.token);
    return Json{{"token", Shorten(bytes, bytes.size())},
                {"logprob", scored.logprob},
                {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  };
  Json content = Json::array();
  for (const TokenLogprobs& position : delta.logprobs) {
    Json& top = content.emplace_back(entry(position.chosen))["top_logprobs"] = Json::array();
    for (const Logprob& scored : position.top) top.push_back(entry(scored));
  }
  return {{"content", std::move(content)}};
}

Json CompletionLogprobs(const ChoiceDelta& delta, const text::Tokenizer& tokenizer) {
  const auto name = [&](Token token) { return TokenName(token, tokenizer.Bytes(token)); };
  Json::array_t tokens, logprobs, tops, offsets;
  for (const auto& [chosen, best, scored, offset] : delta.logprobs) {
    tokens.emplace_back(name(chosen.token));
    logprobs.push_back(scored ? Json(chosen.logprob) : Json());
    Json& top = tops.emplace_back();
    for (const Logprob& other : best) top[name(other.token)] = other.logprob;
    if (scored) top[name(chosen.token)] = chosen.logprob;
    offsets.emplace_back(offset);
  }
  return {{"tokens", std::move(tokens)},
          {"token_logprobs", std::move(logprobs)},
          {"top_logprobs", std::move(tops)},
          {"text_offset", std::move(offsets)}};
}

}  // namespace tandem::server
