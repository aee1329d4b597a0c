#include "tools/loadgen/sse_parser.h"

#include <absl/strings/ascii.h>

#include <limits>
#include <nlohmann/json.hpp>

namespace tandem::loadgen {
namespace {

using nlohmann::json;

constexpr size_t kMaxEventBytes = size_t{4} << 20;

// Returns null if `object` is not an object or lacks the key, so that any reply can be read.
const json& Member(const json& object, const char* key) {
  static const json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

std::optional<int> TokenCount(const json& value) {
  if (!value.is_number() || value < 0 || value > std::numeric_limits<int>::max()) {
    return std::nullopt;
  }
  return value.get<int>();
}

bool HasText(const json& choice) {
  const auto filled = [](const json& value) {
    return value.is_string() && !value.get_ref<const std::string&>().empty();
  };
  const json& delta = Member(choice, "delta");
  return filled(Member(delta, "content")) || filled(Member(delta, "reasoning_content")) ||
         filled(Member(delta, "reasoning")) || !Member(delta, "tool_calls").empty() ||
         filled(Member(choice, "text"));
}

void ReadChunk(const json& chunk, Outcome& outcome) {
  if (const json& choices = Member(chunk, "choices"); choices.is_array() && !choices.empty()) {
    const json& reason = Member(choices[0], "finish_reason");
    outcome.Receive(HasText(choices[0]), reason.is_string() ? reason.get<std::string>() : "");
  }
  const json& usage = Member(chunk, "usage");
  const std::optional<int> input = TokenCount(Member(usage, "prompt_tokens"));
  const std::optional<int> output = TokenCount(Member(usage, "completion_tokens"));
  if (!input || !output) return;
  outcome.usage = {*input, *output,
                   TokenCount(Member(Member(usage, "prompt_tokens_details"), "cached_tokens"))};
}

}  // namespace

bool SseParser::Read(std::string_view bytes) {
  while (!bytes.empty() && !outcome_.failure) {
    const size_t end = bytes.find('\n');
    line_ += bytes.substr(0, end);
    if (line_.size() + data_.size() > kMaxEventBytes) {
      outcome_.failure = {"bad reply", "an event is longer than 4 MiB"};
    } else if (end != std::string_view::npos) {
      EndLine();
    }
    bytes.remove_prefix(end == std::string_view::npos ? bytes.size() : end + 1);
  }
  return !outcome_.failure;
}

void SseParser::Close() {
  if (outcome_.failure) return;
  EndLine();
  if (json::accept(data_) || absl::StripAsciiWhitespace(data_) == "[DONE]") EndEvent();
}

void SseParser::EndLine() {
  if (line_.empty() || line_ == "\r") {
    EndEvent();
  } else if (line_.starts_with("data:")) {
    saw_events_ = true;
    data_.append(line_, 5).push_back('\n');
  }
  line_.clear();
}

void SseParser::EndEvent() {
  const std::string data(absl::StripAsciiWhitespace(data_));
  data_.clear();
  if (data.empty()) return;
  if (data == "[DONE]") {
    outcome_.finished = true;
    return;
  }
  const json chunk = json::parse(data, nullptr, /*allow_exceptions=*/false);
  if (!chunk.is_object()) {
    outcome_.failure = {"bad reply", "an event is not a JSON object: " + data};
  } else if (!Member(chunk, "error").is_null() || Member(chunk, "object") == "error") {
    outcome_.failure = {"error in the stream", ErrorMessage(data)};
  } else {
    ReadChunk(chunk, outcome_);
  }
}

std::string ErrorMessage(std::string_view body) {
  const json reply = json::parse(body, nullptr, /*allow_exceptions=*/false);
  const json& error = Member(reply, "error");
  for (const json* message :
       {&Member(error, "message"), &error, &Member(reply, "message"), &Member(reply, "detail")}) {
    if (message->is_string()) return message->get<std::string>();
  }
  return std::string(body);
}

}  // namespace tandem::loadgen
