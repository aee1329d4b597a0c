#include "server/lifecycle/generation.h"

#include <algorithm>
#include <utility>

#include "server/lifecycle/context_error.h"

namespace tandem::server {
namespace {

// JSON has no infinities. OpenAI's API gives -9999 for a token that is impossible.
float FiniteLogprob(float logprob) { return logprob > -9999 ? std::min(logprob, 0.0F) : -9999; }

TokenLogprobs ReadLogprobs(Token token, const cluster::Logprobs& logprobs) {
  TokenLogprobs result{.chosen = {token, FiniteLogprob(logprobs.logprob())}};
  result.top.reserve(logprobs.top_tokens_size());
  for (int i = 0; i < logprobs.top_tokens_size(); ++i) {
    result.top.push_back({logprobs.top_tokens(i), FiniteLogprob(logprobs.top_logprobs(i))});
  }
  return result;
}

}  // namespace

Generation::Generation(cluster::Sequence sequence, std::optional<int> max_tokens)
    : sequence_(std::move(sequence)), max_tokens_(max_tokens) {
  sequence_.set_prompt_length(sequence_.tokens_size());
}

absl::Status Generation::FitTo(int context) {
  const int prompt_tokens = sequence_.prompt_length();
  const int room = context - prompt_tokens;
  const int limit = std::max(max_tokens_.value_or(room), 1);
  if (limit <= room) {
    limit_ = limit;
    return absl::OkStatus();
  }
  if (room < 1) {
    return ContextLengthExceeded(InvalidArgument(
        "the prompt has {} tokens, which leaves no room for an answer in the context of {} tokens",
        prompt_tokens, context));
  }
  return ContextLengthExceeded(InvalidArgument(
      "the prompt's {} tokens plus max_tokens of {} exceed the context of {} tokens; max_tokens "
      "can be at most {}",
      prompt_tokens, limit, context, room));
}

void Generation::Extend(int context) {
  if (open_ended()) limit_ = std::max(limit_, context - sequence_.prompt_length());
}

bool Generation::IsWellFormed(const cluster::Tokens::Output& output, int vocab_size) const {
  const auto known = [&](Token token) { return token >= 0 && token < vocab_size; };
  const auto paired = [](const cluster::Logprobs& logprobs) {
    return logprobs.top_tokens_size() == logprobs.top_logprobs_size();
  };
  const auto& tokens = output.tokens();
  if (tokens.empty() || !std::all_of(tokens.begin(), tokens.end(), known)) return false;
  const auto complete = [&](const auto& list, int size) {
    return list.size() == size && std::all_of(list.begin(), list.end(), paired);
  };
  if (sequence_.score_prompt() &&
      !complete(output.prompt_logprobs(), sequence_.prompt_length() - 1)) {
    return false;
  }
  return !sequence_.sampling().has_top_logprobs() || complete(output.logprobs(), tokens.size());
}

TokenOutput Generation::Append(const cluster::Tokens::Output& output) {
  TokenOutput result;
  if (generated() == 0) ReadPrefillResult(output, result);
  if (max_tokens_ == 0) result.finish = FinishReason::kLength;
  const auto& stop_tokens = sequence_.stop_tokens();
  for (int i = 0; i < output.tokens_size() && !result.last(); ++i) {
    const Token token = output.tokens(i);
    sequence_.add_tokens(token);
    result.tokens.push_back(token);
    if (sequence_.sampling().has_top_logprobs()) {
      result.logprobs.push_back(ReadLogprobs(token, output.logprobs(i)));
    }
    if (std::find(stop_tokens.begin(), stop_tokens.end(), token) != stop_tokens.end()) {
      result.finish = FinishReason::kStop;
    } else if (remaining() <= 0) {
      result.finish = FinishReason::kLength;
    }
  }
  return result;
}

void Generation::ReadPrefillResult(const cluster::Tokens::Output& output, TokenOutput& result) {
  result.cached_tokens = std::clamp(output.cached_tokens(), 0, sequence_.prompt_length());
  result.prefill_seconds = output.computing_seconds();
  if (!sequence_.score_prompt()) return;
  // A later attempt need not score the prompt again.
  sequence_.set_score_prompt(false);
  result.prompt_logprobs.push_back({.chosen = {sequence_.tokens(0)}, .scored = false});
  for (int i = 1; i < sequence_.prompt_length(); ++i) {
    result.prompt_logprobs.push_back(
        ReadLogprobs(sequence_.tokens(i), output.prompt_logprobs(i - 1)));
  }
}

cluster::Sequence Generation::Continuation(int end) const {
  cluster::Sequence sequence = sequence_;
  sequence.set_max_tokens(end - length());
  return sequence;
}

}  // namespace tandem::server
