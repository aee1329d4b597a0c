#include "server/api/openai/responses.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/http_json.h"
#include "server/api/openai/choices.h"

namespace tandem::server {
namespace {

// The events that are waiting go into one write, until it has this size.
constexpr size_t kMaxStreamPartBytes = size_t{16} << 10;

Json UsageJson(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.completion_tokens},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
          {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
          {"prompt_cache_hit_tokens", usage.cached_tokens},
          {"prompt_cache_miss_tokens", usage.prompt_tokens - usage.cached_tokens}};
}

std::string DataLine(const Json& data) { return "data: " + Dump(data) + "\n\n"; }

}  // namespace

std::optional<HttpPart> CompletionWriter::Next() {
  std::optional<Event> event = call_->Next();
  if (!event) return std::nullopt;
  if (std::exchange(began_, true)) return StreamPart(*std::move(event));
  HttpPart part;
  if (const auto* error = std::get_if<ResponseError>(&*event)) {
    part = ErrorResponse(error->status);
  } else if (call_->options().stream) {
    part = StreamPart(*std::move(event));
    // The last of these keeps nginx from holding events back.
    part.headers = {{"Content-Type", "text/event-stream; charset=utf-8"},
                    {"Cache-Control", "no-cache"},
                    {"X-Accel-Buffering", "no"}};
  } else {
    part = WholeResponse(*std::move(event));
  }
  part.headers.emplace_back("X-Request-Id", call_->id());
  return part;
}

HttpPart CompletionWriter::WholeResponse(Event event) {
  Json choices = Json::array();
  for (; std::holds_alternative<ChoiceDelta>(event); event = call_->Next().value()) {
    choices.push_back(Choice(std::get<ChoiceDelta>(event)));
  }
  Json response = Envelope(std::move(choices));
  response["usage"] = UsageJson(std::get<ResponseEnd>(event).usage);
  return JsonResponse(response);
}

HttpPart CompletionWriter::StreamPart(Event event) {
  HttpPart part;
  for (std::optional<Event> next = std::move(event); next; next = call_->Next()) {
    part.body += ServerSentEvents(*next);
    part.last = !std::holds_alternative<ChoiceDelta>(*next);
    if (part.last || part.body.size() >= kMaxStreamPartBytes) break;
  }
  return part;
}

std::string CompletionWriter::ServerSentEvents(const Event& event) const {
  if (const auto* error = std::get_if<ResponseError>(&event)) {
    return DataLine(ErrorJson(HttpStatusOf(error->status), Message(error->status)));
  }
  const bool include_usage = call_->options().include_usage;
  if (const auto* delta = std::get_if<ChoiceDelta>(&event)) {
    Json chunk = Envelope(Json::array({Choice(*delta)}));
    if (include_usage) chunk["usage"] = nullptr;
    return DataLine(chunk);
  }
  std::string lines;
  if (include_usage) {
    Json chunk = Envelope(Json::array());
    chunk["usage"] = UsageJson(std::get<ResponseEnd>(event).usage);
    lines = DataLine(chunk);
  }
  return lines + "data: [DONE]\n\n";
}

Json CompletionWriter::Envelope(Json choices) const {
  const ResponseOptions& options = call_->options();
  const char* chat_object = options.stream ? "chat.completion.chunk" : "chat.completion";
  // `usage` comes later, and growing an object copies its members.
  Json envelope = Json::object();
  envelope.get_ref<Json::object_t&>().reserve(6);
  envelope["id"] = call_->id();
  envelope["object"] = chat_ ? chat_object : "text_completion";
  envelope["created"] = call_->created();
  envelope["model"] = model_.name;
  envelope["choices"] = std::move(choices);
  return envelope;
}

Json CompletionWriter::Choice(const ChoiceDelta& delta) const {
  const ResponseOptions& options = call_->options();
  Json choice = {{"index", delta.choice}};
  if (chat_) {
    choice[options.stream ? "delta" : "message"] =
        MessageJson(delta.reply, delta.first, options.stream, model_.dialect.reasons);
  } else {
    choice["text"] = delta.reply.content;
  }
  choice["finish_reason"] = delta.last() ? Json(FinishReasonName(delta.finish)) : Json();
  Json& logprobs = choice["logprobs"];
  if (!options.logprobs) return choice;
  logprobs =
      chat_ ? ChatLogprobs(delta, model_.tokenizer) : CompletionLogprobs(delta, model_.tokenizer);
  return choice;
}

}  // namespace tandem::server
