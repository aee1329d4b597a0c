#include "worker/token_report.h"

#include <algorithm>

namespace tandem::worker {
namespace {

void WriteLogprobs(const engine::Sampled& sampled, cluster::Logprobs& logprobs) {
  logprobs.set_logprob(sampled.logprob);
  for (const auto& [token, logprob] : sampled.top) {
    logprobs.add_top_tokens(token);
    logprobs.add_top_logprobs(logprob);
  }
}

}  // namespace

cluster::Tokens::Output& TokenReport::Add(const AttemptId& attempt,
                                          std::span<const engine::Sampled> tokens,
                                          bool with_logprobs) {
  auto entry =
      std::ranges::find(messages_, attempt.router, &decltype(messages_)::value_type::first);
  if (entry == messages_.end()) {
    entry = messages_.emplace(entry, attempt.router, attempt.router->NewTokensMessage());
  }
  cluster::Tokens::Output& output = *entry->second.mutable_tokens()->add_outputs();
  output.set_attempt(attempt.number);
  for (const engine::Sampled& sampled : tokens) {
    output.add_tokens(sampled.token);
    if (with_logprobs) WriteLogprobs(sampled, *output.add_logprobs());
  }
  return output;
}

void TokenReport::AddFirstToken(const BatchEntry& entry) {
  const Request& request = *entry.request;
  cluster::Tokens::Output& output =
      Add(request.id, entry.output, request.sequence.wants_logprobs());
  for (const Token draft : request.drafts) output.add_drafts(draft);
  output.set_cached_tokens(request.cache_hit_tokens);
  output.set_computing_seconds(static_cast<float>(request.prefill_time->seconds()));
  for (const engine::Sampled& scored : request.prompt_logprobs) {
    WriteLogprobs(scored, *output.add_prompt_logprobs());
  }
}

void TokenReport::Send() {
  for (auto& [router, message] : messages_) router->Send(std::move(message));
  messages_.clear();
}

}  // namespace tandem::worker
