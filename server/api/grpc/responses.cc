#include "server/api/grpc/responses.h"

#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "server/json/json.h"

namespace tandem::server {
namespace {

void FillLogprob(const Logprob& scored, const ServedModel& model, v1::TokenLogprob& out) {
  const std::string_view bytes = model.tokenizer.Bytes(scored.token);
  out.set_token(Shorten(bytes, bytes.size()));
  out.set_logprob(scored.logprob);
  for (const unsigned char byte : bytes) out.add_bytes(byte);
}

void FillLogprobs(const PackedLogprobs& logprobs, size_t block, const ServedModel& model,
                  v1::ChoiceLogprobs& out) {
  for (const TokenLogprobs& position : logprobs.Unpack(block)) {
    v1::TokenLogprob& entry = *out.add_content();
    FillLogprob(position.chosen, model, entry);
    if (!position.scored) entry.clear_logprob();
    for (const Logprob& top : position.top) FillLogprob(top, model, *entry.add_top_logprobs());
  }
}

// This and FillText move the text out of `delta`.
void FillMessage(ChoiceDelta& delta, bool stream, v1::ChatMessage& message) {
  text::Reply& reply = delta.reply;
  if (delta.first) message.set_role("assistant");
  if (stream || !reply.content.empty() || reply.calls.empty()) {
    message.set_content(std::move(reply.content));
  }
  if (!reply.reasoning.empty()) message.set_reasoning_content(std::move(reply.reasoning));
  for (text::ToolCall& call : reply.calls) {
    v1::ToolCall& out = *message.add_tool_calls();
    if (stream) out.set_index(call.index);
    out.set_id(call.id);
    if (!call.id.empty()) out.set_type("function");
    out.mutable_function()->set_name(call.name);
    out.mutable_function()->set_arguments(std::move(call.arguments));
  }
}

void FillText(ChoiceDelta& delta, v1::ChatCompletion::Choice& choice) {
  FillMessage(delta, /*stream=*/false, *choice.mutable_message());
}

void FillText(ChoiceDelta& delta, v1::ChatCompletionChunk::Choice& choice) {
  FillMessage(delta, /*stream=*/true, *choice.mutable_delta());
}

void FillText(ChoiceDelta& delta, v1::Completion::Choice& choice) {
  choice.set_text(std::move(delta.reply.content));
}

const char* ObjectName(const v1::ChatCompletion&) { return "chat.completion"; }
const char* ObjectName(const v1::ChatCompletionChunk&) { return "chat.completion.chunk"; }
const char* ObjectName(const v1::Completion&) { return "text_completion"; }

// Fills all but the log-probabilities.
template <typename Choice>
void FillChoice(ChoiceDelta& delta, Choice& choice) {
  choice.set_index(delta.choice);
  FillText(delta, choice);
  if (delta.last()) choice.set_finish_reason(FinishReasonName(delta.finish));
}

template <typename Response>
std::string SerializeEnvelope(const Call& call, const ServedModel& model) {
  Response response;
  response.set_id(call.id());
  response.set_object(ObjectName(response));
  response.set_created(call.created());
  response.set_model(model.name);
  response.set_system_fingerprint(call.Fingerprint());
  return response.SerializeAsString();
}

template <typename Response>
Response UsageMessage(const Usage& usage) {
  Response response;
  v1::Usage& out = *response.mutable_usage();
  out.set_prompt_tokens(usage.prompt_tokens);
  out.set_completion_tokens(usage.completion_tokens);
  out.set_total_tokens(usage.prompt_tokens + usage.completion_tokens);
  out.mutable_prompt_tokens_details()->set_cached_tokens(usage.cached_tokens);
  out.mutable_completion_tokens_details()->set_reasoning_tokens(usage.reasoning_tokens);
  out.set_prompt_cache_hit_tokens(usage.cached_tokens);
  out.set_prompt_cache_miss_tokens(usage.prompt_tokens - usage.cached_tokens);
  return response;
}

// Two serialized messages of one type, one after the other, are a message with the fields of both.
grpc::Slice SerializeAfter(std::string_view prefix, const google::protobuf::Message& message) {
  grpc_slice slice = grpc_slice_malloc(prefix.size() + message.ByteSizeLong());
  message.SerializeWithCachedSizesToArray(
      std::ranges::copy(prefix, GRPC_SLICE_START_PTR(slice)).out);
  return {slice, grpc::Slice::STEAL_REF};
}

// What comes before the `bytes` of a message that is the value of a field.
grpc::Slice FieldHeader(int field, size_t bytes) {
  using google::protobuf::internal::WireFormatLite;
  std::array<uint8_t, 16> header;
  uint8_t* end = WireFormatLite::WriteTagToArray(field, WireFormatLite::WIRETYPE_LENGTH_DELIMITED,
                                                 header.data());
  end = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(bytes, end);
  return {header.data(), static_cast<size_t>(end - header.data())};
}

// Makes the slices from `begin` on the value of a field.
void FrameSlices(int field, size_t begin, std::vector<grpc::Slice>& slices) {
  size_t bytes = 0;
  for (size_t i = begin; i < slices.size(); ++i) bytes += slices[i].size();
  slices.insert(slices.begin() + begin, FieldHeader(field, bytes));
}

// Takes ownership of `text`, which gRPC then sends from where it lies.
void AppendTextField(int field, std::string* text, std::vector<grpc::Slice>& slices) {
  slices.push_back(FieldHeader(field, text->size()));
  slices.emplace_back(
      text->data(), text->size(), [](void* owner) { delete static_cast<std::string*>(owner); },
      text);
}

// These move a choice's text to `slices`, as fields of the choice, without copying it.
void DetachText(v1::Completion::Choice& choice, std::vector<grpc::Slice>& slices) {
  AppendTextField(v1::Completion::Choice::kTextFieldNumber, choice.release_text(), slices);
}

void DetachText(v1::ChatCompletion::Choice& choice, std::vector<grpc::Slice>& slices) {
  const std::unique_ptr<v1::ChatMessage> message(choice.release_message());
  const size_t begin = slices.size();
  if (message->has_content()) {
    AppendTextField(v1::ChatMessage::kContentFieldNumber, message->release_content(), slices);
  }
  if (message->has_reasoning_content()) {
    AppendTextField(v1::ChatMessage::kReasoningContentFieldNumber,
                    message->release_reasoning_content(), slices);
  }
  slices.push_back(SerializeAfter({}, *message));
  FrameSlices(v1::ChatCompletion::Choice::kMessageFieldNumber, begin, slices);
}

}  // namespace

template <typename Response>
ChunkSerializer<Response>::ChunkSerializer(const Call& call, const ServedModel& model)
    : model_(model), envelope_(SerializeEnvelope<Response>(call, model)) {}

template <typename Response>
grpc::ByteBuffer ChunkSerializer<Response>::Serialize(ChoiceDelta delta) const {
  Response chunk;
  auto& choice = *chunk.add_choices();
  FillChoice(delta, choice);
  for (size_t block = 0; block < delta.logprobs.blocks(); ++block) {
    FillLogprobs(delta.logprobs, block, model_, *choice.mutable_logprobs());
  }
  const grpc::Slice bytes = SerializeAfter(envelope_, chunk);
  return {&bytes, 1};
}

template <typename Response>
grpc::ByteBuffer ChunkSerializer<Response>::Serialize(const Usage& usage) const {
  const grpc::Slice bytes = SerializeAfter(envelope_, UsageMessage<Response>(usage));
  return {&bytes, 1};
}

template <typename Response>
ResponseSerializer<Response>::ResponseSerializer(const Call& call, const ServedModel& model)
    : model_(model), slices_{grpc::Slice(SerializeEnvelope<Response>(call, model))} {}

template <typename Response>
size_t ResponseSerializer<Response>::BeginChoice(ChoiceDelta delta) {
  const size_t call_bytes =
      delta.reply.bytes() - delta.reply.content.size() - delta.reply.reasoning.size();
  typename Response::Choice choice;
  FillChoice(delta, choice);
  logprobs_ = std::move(delta.logprobs);
  next_block_ = 0;
  choice_begin_ = slices_.size();
  DetachText(choice, slices_);
  const size_t bytes = call_bytes + slices_.emplace_back(SerializeAfter({}, choice)).size();
  logprobs_begin_ = slices_.size();
  if (!in_choice()) FrameChoice();
  return bytes;
}

template <typename Response>
size_t ResponseSerializer<Response>::ContinueChoice() {
  v1::ChoiceLogprobs piece;
  FillLogprobs(logprobs_, next_block_++, model_, piece);
  const size_t bytes = slices_.emplace_back(SerializeAfter({}, piece)).size();
  if (!in_choice()) FrameChoice();
  return bytes;
}

// The lengths of the choice and of its log-probabilities are known only now.
template <typename Response>
void ResponseSerializer<Response>::FrameChoice() {
  if (!logprobs_.empty())
    FrameSlices(Response::Choice::kLogprobsFieldNumber, logprobs_begin_, slices_);
  FrameSlices(Response::kChoicesFieldNumber, choice_begin_, slices_);
  logprobs_ = {};
}

template <typename Response>
grpc::ByteBuffer ResponseSerializer<Response>::Finish(const Usage& usage) {
  slices_.push_back(SerializeAfter({}, UsageMessage<Response>(usage)));
  const std::vector<grpc::Slice> slices = std::exchange(slices_, {});
  return {slices.data(), slices.size()};
}

template class ChunkSerializer<v1::ChatCompletionChunk>;
template class ChunkSerializer<v1::Completion>;
template class ResponseSerializer<v1::ChatCompletion>;
template class ResponseSerializer<v1::Completion>;

}  // namespace tandem::server
