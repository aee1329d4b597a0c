#include "server/api/openai/responses.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/http_json.h"
#include "server/api/openai/choices.h"

namespace tandem::server {
namespace {

// The events that are waiting go into one write, until it has this size.
constexpr size_t kMaxStreamPartBytes = size_t{16} << 10;

// A comment, which clients of server-sent events ignore.
constexpr std::string_view kKeepAlive = ": keep-alive\n\n";

void WriteUsage(const Usage& usage, JsonWriter& json) {
  json.Raw(R"("usage":)")
      .Raw(Dump({{"prompt_tokens", usage.prompt_tokens},
                 {"completion_tokens", usage.completion_tokens},
                 {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
                 {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
                 {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
                 {"prompt_cache_hit_tokens", usage.cached_tokens},
                 {"prompt_cache_miss_tokens", usage.prompt_tokens - usage.cached_tokens}}));
}

}  // namespace

std::optional<HttpPart> CompletionWriter::Next() {
  if (sent_headers_) {
    HttpPart part = NextBody();
    return part.body.empty() ? std::nullopt : std::optional(std::move(part));
  }
  std::optional<HttpPart> part = FirstPart();
  if (part) part->headers.emplace_back("X-Request-Id", call_->id());
  sent_headers_ = part.has_value();
  return part;
}

std::optional<HttpPart> CompletionWriter::FirstPart() {
  const std::optional<absl::Status> admission = call_->Admission();
  if (!admission) return std::nullopt;
  if (!admission->ok()) return ErrorResponse(*admission);
  if (call_->options().stream) {
    HttpPart part = NextBody();
    // The last of these keeps nginx from holding events back.
    part.headers = {{"Content-Type", "text/event-stream; charset=utf-8"},
                    {"Cache-Control", "no-cache"},
                    {"X-Accel-Buffering", "no"}};
    part.keep_alive = kKeepAlive;
    return part;
  }
  std::optional<Event> event = call_->Next();
  if (!event) return std::nullopt;
  if (const auto* error = std::get_if<ResponseError>(&*event)) return ErrorResponse(error->status);
  WriteUnstreamed(*std::move(event));
  HttpPart part = NextBody();
  part.headers = {{"Content-Type", "application/json"}};
  return part;
}

HttpPart CompletionWriter::NextBody() {
  const bool stream = call_->options().stream;
  const size_t size = stream ? kMaxStreamPartBytes : kJsonPieceBytes;
  HttpPart part;
  while (part.body.size() < size) {
    if (json_.empty()) {
      std::optional<Event> event = call_->Next();
      if (!event) break;
      took_last_event_ = !std::holds_alternative<ChoiceDelta>(*event);
      stream ? WriteStreamed(*std::move(event)) : WriteUnstreamed(*std::move(event));
    }
    json_.MoveTo(part.body, size);
  }
  part.last = took_last_event_ && json_.empty();
  return part;
}

void CompletionWriter::WriteStreamed(Event event) {
  if (const auto* error = std::get_if<ResponseError>(&event)) {
    json_.Raw("data: ").Raw(Dump(ErrorJson(error->status))).Raw("\n\n");
    return;
  }
  const bool include_usage = call_->options().include_usage;
  if (auto* delta = std::get_if<ChoiceDelta>(&event)) {
    json_.Raw("data: ");
    WriteEnvelope();
    WriteChoice(std::move(*delta));
    if (call_->options().usage_in_every_chunk) {
      WriteUsage(call_->usage(), json_.Raw("],"));
      json_.Raw("}\n\n");
    } else {
      json_.Raw(include_usage ? "],\"usage\":null}\n\n" : "]}\n\n");
    }
    return;
  }
  if (include_usage) {
    json_.Raw("data: ");
    WriteEnvelope();
    WriteUsage(std::get<ResponseEnd>(event).usage, json_.Raw("],"));
    json_.Raw("}\n\n");
  }
  json_.Raw("data: [DONE]\n\n");
}

void CompletionWriter::WriteUnstreamed(Event event) {
  if (auto* delta = std::get_if<ChoiceDelta>(&event)) {
    if (delta->choice == 0) WriteEnvelope();
    if (delta->choice > 0) json_.Raw(",");
    return WriteChoice(std::move(*delta));
  }
  WriteUsage(std::get<ResponseEnd>(event).usage, json_.Raw("],"));
  json_.Raw("}");
}

void CompletionWriter::WriteEnvelope() {
  if (envelope_.empty()) {
    const char* chat_object = call_->options().stream ? "chat.completion.chunk" : "chat.completion";
    JsonWriter json;
    json.Raw(R"({"id":)").String(call_->id());
    json.Raw(R"(,"object":)").String(chat_ ? chat_object : "text_completion");
    json.Raw(R"(,"created":)").Integer(call_->created());
    json.Raw(R"(,"model":)").String(model_.name);
    json.Raw(R"(,"system_fingerprint":)").String(call_->Fingerprint());
    json.Raw(R"(,"choices":[)").MoveTo(envelope_, SIZE_MAX);
  }
  json_.Raw(envelope_);
}

void CompletionWriter::WriteChoice(ChoiceDelta delta) {
  const ResponseOptions& options = call_->options();
  json_.Raw(R"({"index":)").Integer(delta.choice);
  if (chat_) {
    json_.Raw(options.stream ? R"(,"delta":)" : R"(,"message":)");
    WriteMessage(std::move(delta.reply), delta.first, options.stream, model_.dialect.reasons,
                 json_);
  } else {
    json_.Raw(R"(,"text":)").String(std::move(delta.reply.content));
  }
  json_.Raw(R"(,"finish_reason":)");
  delta.last() ? json_.String(FinishReasonName(delta.finish)) : json_.Raw("null");
  json_.Raw(R"(,"logprobs":)");
  if (!options.logprobs) {
    json_.Raw("null");
  } else if (chat_) {
    WriteChatLogprobs(std::move(delta.logprobs), model_.tokenizer, json_);
  } else {
    WriteCompletionLogprobs(std::move(delta.logprobs), model_.tokenizer, json_);
  }
  json_.Raw("}");
}

}  // namespace tandem::server
