#include "worker/sequence.h"

#include <algorithm>
#include <cmath>

namespace tandem::worker {
namespace {

absl::Status CheckLengths(const cluster::Sequence& message, const engine::ModelInfo& model) {
  const int size = message.tokens_size();
  if (message.prompt_length() < 1 || message.prompt_length() > size) {
    return InvalidArgument("a prompt of {} tokens cannot begin a sequence of {}",
                           message.prompt_length(), size);
  }
  if (message.max_tokens() < 1) return InvalidArgument("max_tokens must be at least 1");
  if (message.max_tokens() > model.max_positions - size) {
    return InvalidArgument("{} tokens and max_tokens of {} are more than the model's context of {}",
                           size, message.max_tokens(), model.max_positions);
  }
  return absl::OkStatus();
}

absl::Status CheckSampling(const cluster::Sampling& sampling, const engine::ModelInfo& model) {
  const auto check = [](std::string_view name, float value, bool in_range) {
    return std::isfinite(value) && in_range ? absl::OkStatus()
                                            : InvalidArgument("{} cannot be {}", name, value);
  };
  const float top_p = sampling.top_p();
  const float min_p = sampling.min_p();
  const float repetition = sampling.repetition_penalty();
  RETURN_IF_ERROR(check("temperature", sampling.temperature(), sampling.temperature() >= 0));
  RETURN_IF_ERROR(check("top_p", top_p, top_p >= 0 && top_p <= 1));
  RETURN_IF_ERROR(check("min_p", min_p, min_p >= 0 && min_p <= 1));
  RETURN_IF_ERROR(check("presence_penalty", sampling.presence_penalty(), true));
  RETURN_IF_ERROR(check("frequency_penalty", sampling.frequency_penalty(), true));
  RETURN_IF_ERROR(check("repetition_penalty", repetition, repetition > 0));
  if (sampling.top_k() < 0) return InvalidArgument("top_k cannot be {}", sampling.top_k());
  if (sampling.top_logprobs() < 0 || sampling.top_logprobs() > model.vocab_size) {
    return InvalidArgument("top_logprobs cannot be {}", sampling.top_logprobs());
  }
  for (const auto& [token, bias] : sampling.logit_bias()) {
    RETURN_IF_ERROR(Annotate(CheckToken(token, model), "logit_bias"));
    RETURN_IF_ERROR(check("a logit_bias", bias, true));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckToken(Token token, const engine::ModelInfo& model) {
  if (token >= 0 && token < model.vocab_size) return absl::OkStatus();
  return InvalidArgument("token {} is outside the vocabulary of {}", token, model.vocab_size);
}

absl::Status CheckFits(int tokens, const engine::PagePool& pool) {
  if (PagesFor(tokens) <= pool.total()) return absl::OkStatus();
  return InvalidArgument("{} tokens are more than the {} that this worker's --kv-memory holds",
                         tokens, pool.total() * kPageTokens);
}

absl::StatusOr<Sequence> Sequence::Read(const cluster::Sequence& message, int rank,
                                        const engine::ModelInfo& model) {
  if (rank != 0) return InvalidArgument("this worker has no rank {}", rank);
  RETURN_IF_ERROR(CheckLengths(message, model));
  for (const Token token : message.tokens()) RETURN_IF_ERROR(CheckToken(token, model));
  const cluster::Sampling& sampling = message.sampling();
  RETURN_IF_ERROR(CheckSampling(sampling, model));

  Sequence sequence{
      .tokens = {message.tokens().begin(), message.tokens().end()},
      .prompt_length = message.prompt_length(),
      .max_length = message.tokens_size() + message.max_tokens(),
      .params = {.temperature = sampling.temperature(),
                 .top_k = sampling.top_k(),
                 .top_p = sampling.top_p(),
                 .min_p = sampling.min_p(),
                 .presence_penalty = sampling.presence_penalty(),
                 .frequency_penalty = sampling.frequency_penalty(),
                 .repetition_penalty = sampling.repetition_penalty(),
                 .seed = sampling.seed(),
                 .choice = sampling.choice()},
      .top_logprobs = sampling.has_top_logprobs() ? sampling.top_logprobs() : -1,
      .stop_tokens = {message.stop_tokens().begin(), message.stop_tokens().end()},
  };
  for (const auto& [token, bias] : sampling.logit_bias()) sequence.bias.push_back({token, bias});
  if (message.grammar().empty() && message.min_tokens() <= std::ssize(sequence.answer())) {
    return sequence;
  }
  for (const Token stop : sequence.stop_tokens) RETURN_IF_ERROR(CheckToken(stop, model));
  sequence.matcher = std::make_shared<GrammarMatcher>(GrammarMatcher::Options{
      model.vocab_size, message.min_tokens(), sequence.stop_tokens, !message.grammar().empty()});
  return sequence;
}

absl::Status Sequence::UpdateMask() {
  if (matcher == nullptr) return absl::OkStatus();
  if (masks_during_step) {
    matcher->Poll();
  } else if (answer().empty() || !IsStop(tokens.back())) {
    matcher->Advance(answer());
  }
  return matcher->status();
}

void Sequence::BeginMasks(int position) {
  matcher->BeginMasks(answer().first(position - prompt_length),
                      std::span(tokens).subspan(position));
}

bool Sequence::IsStop(Token token) const {
  return std::ranges::find(stop_tokens, token) != stop_tokens.end();
}

engine::SampleRequest Sequence::SampleAt(int position) const {
  return {
      .position = position,
      .params = params,
      .bias = bias,
      .mask = matcher != nullptr ? matcher->Mask(position - prompt_length) : std::span<uint32_t>(),
      .history = std::span(tokens).first(std::min(position, size())),
      .prompt_length = prompt_length,
      .top_logprobs = top_logprobs};
}

}  // namespace tandem::worker
