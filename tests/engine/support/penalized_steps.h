#pragma once

#include "tests/engine/support/driver.h"

namespace tandem::engine {

// Penalties that are strong enough for each token of the history to matter.
inline constexpr SamplingParams kStrongPenalties{
    .temperature = 0, .presence_penalty = -3, .frequency_penalty = 2, .repetition_penalty = 3};

// How a decode step is given its history.
enum class History {
  kWhole,
  kCounted,
  // Counted, and each step also verifies a draft, which is then dropped.
  kCountedWithDrafts,
  // Counted, and each step is launched before the token of the step before is known.
  kCountedInFlight,
};

// Returns the text with `count` more tokens, which are sampled with kStrongPenalties.
inline Text ContinuePenalized(Engine& engine, Text text, int count, History history) {
  const int final_size = text.size() + count;
  const PageLease lease = engine.kv().pool().Reserve(final_size + 1).value();
  TokenCounts counts;
  std::unique_ptr<StepHandle> in_flight;
  const auto finish = [&] {
    if (in_flight == nullptr) return;
    text.tokens.push_back(std::exchange(in_flight, nullptr)->Wait().value()[0].token);
  };
  for (int start = 0, position = text.size(); position < final_size; start = position++) {
    if (history != History::kCountedInFlight) finish();
    std::vector<Token> tokens = text.tokens;
    // This is the draft, or the placeholder.
    tokens.push_back(tokens[position % text.size()]);
    const int end = position + (history == History::kCountedWithDrafts ? 1 : 0);
    std::vector<SampleRequest> samples =
        Requests({.params = kStrongPenalties, .prompt_length = text.prompt_length}, position, end);
    for (SampleRequest& sample : samples) {
      sample.history = std::span(tokens).first(in_flight ? start : sample.position);
    }
    const SequenceInput sequence{.tokens = std::span(tokens).subspan(start, end - start),
                                 .start = start,
                                 .prompt_length = text.prompt_length,
                                 .block_table = lease.pages(),
                                 .samples = samples,
                                 .previous_sample = in_flight ? 0 : -1,
                                 .token_counts = history == History::kWhole ? nullptr : &counts};
    const StepInput input{{&sequence, 1}};
    std::unique_ptr<StepHandle> next = engine.Launch(input, engine.Describe(input)).value();
    finish();
    in_flight = std::move(next);
  }
  finish();
  return text;
}

}  // namespace tandem::engine
