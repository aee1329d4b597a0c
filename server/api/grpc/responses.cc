#include "server/api/grpc/responses.h"

#include "server/json/json.h"

namespace tandem::server {
namespace {

void FillLogprob(const Logprob& scored, const ServedModel& model, v1::TokenLogprob& out) {
  const std::string_view bytes = model.tokenizer.Bytes(scored.token);
  out.set_token(Shorten(bytes, bytes.size()));
  out.set_logprob(scored.logprob);
  for (const unsigned char byte : bytes) out.add_bytes(byte);
}

void FillMessage(const ChoiceDelta& delta, bool stream, v1::ChatMessage& message) {
  const text::Reply& reply = delta.reply;
  if (delta.first) message.set_role("assistant");
  if (stream || !reply.content.empty() || reply.calls.empty()) message.set_content(reply.content);
  if (!reply.reasoning.empty()) message.set_reasoning_content(reply.reasoning);
  for (const text::ToolCall& call : reply.calls) {
    v1::ToolCall& out = *message.add_tool_calls();
    if (stream) out.set_index(call.index);
    out.set_id(call.id);
    if (!call.id.empty()) out.set_type("function");
    out.mutable_function()->set_name(call.name);
    out.mutable_function()->set_arguments(call.arguments);
  }
}

void FillText(const ChoiceDelta& delta, v1::ChatCompletion::Choice& choice) {
  FillMessage(delta, /*stream=*/false, *choice.mutable_message());
}

void FillText(const ChoiceDelta& delta, v1::ChatCompletionChunk::Choice& choice) {
  FillMessage(delta, /*stream=*/true, *choice.mutable_delta());
}

void FillText(const ChoiceDelta& delta, v1::Completion::Choice& choice) {
  choice.set_text(delta.reply.content);
}

const char* ObjectName(const v1::ChatCompletion&) { return "chat.completion"; }
const char* ObjectName(const v1::ChatCompletionChunk&) { return "chat.completion.chunk"; }
const char* ObjectName(const v1::Completion&) { return "text_completion"; }

}  // namespace

template <typename Response>
Response NewResponse(const Call& call, const ServedModel& model) {
  Response response;
  response.set_id(call.id());
  response.set_object(ObjectName(response));
  response.set_created(call.created());
  response.set_model(model.name);
  return response;
}

template <typename Response>
void AddChoice(const ChoiceDelta& delta, const ServedModel& model, Response& response) {
  auto& choice = *response.add_choices();
  choice.set_index(delta.choice);
  FillText(delta, choice);
  if (delta.last()) choice.set_finish_reason(FinishReasonName(delta.finish));
  for (const TokenLogprobs& position : delta.logprobs) {
    v1::TokenLogprob& entry = *choice.mutable_logprobs()->add_content();
    FillLogprob(position.chosen, model, entry);
    if (!position.scored) entry.clear_logprob();
    for (const Logprob& top : position.top) FillLogprob(top, model, *entry.add_top_logprobs());
  }
}

void FillUsage(const Usage& usage, v1::Usage& out) {
  out.set_prompt_tokens(usage.prompt_tokens);
  out.set_completion_tokens(usage.completion_tokens);
  out.set_total_tokens(usage.prompt_tokens + usage.completion_tokens);
  out.mutable_prompt_tokens_details()->set_cached_tokens(usage.cached_tokens);
  out.mutable_completion_tokens_details()->set_reasoning_tokens(usage.reasoning_tokens);
  out.set_prompt_cache_hit_tokens(usage.cached_tokens);
  out.set_prompt_cache_miss_tokens(usage.prompt_tokens - usage.cached_tokens);
}

template v1::ChatCompletion NewResponse(const Call&, const ServedModel&);
template v1::ChatCompletionChunk NewResponse(const Call&, const ServedModel&);
template v1::Completion NewResponse(const Call&, const ServedModel&);
template void AddChoice(const ChoiceDelta&, const ServedModel&, v1::ChatCompletion&);
template void AddChoice(const ChoiceDelta&, const ServedModel&, v1::ChatCompletionChunk&);
template void AddChoice(const ChoiceDelta&, const ServedModel&, v1::Completion&);

}  // namespace tandem::server
