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
    const FinishReason finish = i + 1 == output.tokens.size() ? output.finish : FinishReason::kNone;
    if (!output.logprobs.empty()) {
      output.logprobs[i].text_offset = echo_.characters + text_.OffsetOf(token);
      if (!options_.logprobs_follow_text) {
        delta.logprobs.push_back(output.logprobs[i]);
      } else if (finish != FinishReason::kStop) {
        held_logprobs_.push_back(std::move(output.logprobs[i]));
        held_bytes_ += text_.tokenizer().Bytes(token).size();
      }
    }
    delta.finish = PushToken(token, finish, delta.reply);
    ReleaseLogprobs(delta);
  }
  return delta;
}

FinishReason Detokenizer::PushToken(Token token, FinishReason token_finish, text::Reply& reply) {
  ++completion_tokens_;
  if (token_finish == FinishReason::kStop) return Finish(/*ended=*/true, reply);
  const bool may_stop = completion_tokens_ > options_.min_tokens;
  const bool was_reasoning = parser_.reasoning();
  std::string answer = parser_.TakeReasoning(text_.Decode(token), reply);
  if (was_reasoning || parser_.reasoning()) ++undecided_tokens_;
  if (!parser_.undecided()) reasoning_tokens_ += std::exchange(undecided_tokens_, 0);
  if (options_.stop_after_reasoning && may_stop && was_reasoning && !parser_.reasoning()) {
    return Finish(/*ended=*/true, reply);
  }
  parser_.answer().Push(text_.Filter(std::move(answer), may_stop), reply);
  if (token_finish == FinishReason::kNone && !text_.Stopped() && !parser_.answer().done()) {
    return FinishReason::kNone;
  }
  return Finish(/*ended=*/false, reply);
}

FinishReason Detokenizer::Finish(bool ended, text::Reply& reply) {
  std::string rest = parser_.TakeReasoning(text_.DecodeRest(), reply);
  rest += parser_.FinishReasoning(/*cut_off=*/!ended, reply);
  if (rest.empty()) reasoning_tokens_ += undecided_tokens_;
  text::CallParser& answer = parser_.answer();
  answer.Push(text_.FilterLast(std::move(rest)), reply);
  // A stop string inside a tool call counts as truncation, so that no client runs half a call.
  const bool truncated = text_.Stopped() ? answer.in_call() : !ended && !answer.done();
  answer.Finish(truncated, reply);
  if (truncated) return FinishReason::kLength;
  return answer.calls() > 0 ? FinishReason::kToolCalls : FinishReason::kStop;
}

void Detokenizer::ReleaseLogprobs(ChoiceDelta& delta) {
  const size_t withheld = text_.withheld();
  auto next = held_logprobs_.begin();
  for (; next != held_logprobs_.end() && (held_bytes_ > withheld || withheld == 0); ++next) {
    held_bytes_ -= text_.tokenizer().Bytes(next->chosen.token).size();
    delta.logprobs.push_back(*next);
  }
  held_logprobs_.erase(held_logprobs_.begin(), next);
}

}  // namespace tandem::server
