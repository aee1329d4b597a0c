#include "server/frontend/detokenizer.h"

namespace tandem::server {

ChoiceDelta Detokenizer::Push(TokenOutput&& output) {
  ChoiceDelta delta{.first = output.index == 0};
  if (delta.first) {
    delta.reply.content = std::move(echo_.text);
    const std::vector<int> offsets = std::move(echo_.offsets);
    for (size_t i = 0; i < output.prompt_logprobs.size(); ++i) {
      if (i < offsets.size()) output.prompt_logprobs[i].text_offset = offsets[i];
      delta.logprobs.push_back(output.prompt_logprobs[i]);
    }
  }
  if (output.tokens.empty()) delta.finish = output.finish;
  for (size_t i = 0; i < output.tokens.size() && !delta.last(); ++i) {
    const Token token = output.tokens[i];
    if (!output.logprobs.empty()) {
      output.logprobs[i].text_offset = echo_.characters + text_.OffsetOf(token);
      delta.logprobs.push_back(output.logprobs[i]);
    }
    const bool is_last = i + 1 == output.tokens.size();
    delta.finish = PushToken(token, is_last ? output.finish : FinishReason::kNone, delta.reply);
  }
  return delta;
}

FinishReason Detokenizer::PushToken(Token token, FinishReason token_finish, text::Reply& reply) {
  ++completion_tokens_;
  const bool stop_token = token_finish == FinishReason::kStop;
  if (!stop_token) {
    const bool was_reasoning = parser_.reasoning();
    parser_.Push(text_.Push(token, /*may_stop=*/completion_tokens_ > min_tokens_), reply);
    if (was_reasoning || parser_.reasoning()) ++reasoning_tokens_;
  }
  if (token_finish == FinishReason::kNone && !text_.Stopped() && !parser_.done()) {
    return FinishReason::kNone;
  }
  parser_.Push(text_.Flush(), reply);
  // A stop string inside a tool call counts as truncation, so that no client runs half a call.
  const bool truncated = text_.Stopped() ? parser_.in_call() : !stop_token && !parser_.done();
  parser_.Finish(truncated, reply);
  if (truncated) return FinishReason::kLength;
  return parser_.calls() > 0 ? FinishReason::kToolCalls : FinishReason::kStop;
}

}  // namespace tandem::server
