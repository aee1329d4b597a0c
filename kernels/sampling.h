// What the sampler takes and gives for one row of logits.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/token.h"

namespace tandem::kernels {

struct SamplingParams {
  float temperature = 1;  // 0 is greedy
  int top_k = 0;          // 0 is off
  float top_p = 1;
  float min_p = 0;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 1;
  // The noise is a function of seed, choice, position and token id, and of nothing else.
  uint64_t seed = 0;
  uint32_t choice = 0;

  bool penalizes() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
  }
};

struct TokenBias {
  Token token;
  float bias;
};

struct SampleRequest {
  // The position of the token to sample: one past the token whose logits are read.
  int position = 0;
  SamplingParams params;
  std::span<const TokenBias> bias;
  // Bit t % 32 of word t / 32 allows token t. Empty allows all.
  std::span<const uint32_t> mask;
  // Only penalties read these. The tokens before `position` are those that `counts` has counted,
  // then `history`, and then `*last_token`. The repetition penalty counts all of them. The presence
  // and frequency penalties count the generated ones: in `history`, those that follow its first
  // `prompt_length` tokens.
  std::span<const Token> history;
  int prompt_length = 0;
  // [vocab_size] in device memory, from SamplingOps::UpdateCounts. May be null.
  const int32_t* counts = nullptr;
  // A generated token in device memory, which the host has not seen yet. May be null.
  const int32_t* last_token = nullptr;
  // -1 for no log-probabilities; otherwise the token's own and those of this many best tokens.
  // They are the model's, from before bias, mask, penalties and temperature.
  int top_logprobs = -1;
  // If not negative, the result is this token: it is scored instead of sampled.
  Token forced = -1;
};

// A token's count is kTokenSeen if it has occurred, plus kTokenGenerated for each time that it was
// generated.
inline constexpr int32_t kTokenSeen = 1;
inline constexpr int32_t kTokenGenerated = 2;

// The next tokens of one sequence, to be added to its counts.
struct CountUpdate {
  // [vocab_size] in device memory.
  int32_t* counts = nullptr;
  // Whether the counts are set to zero first.
  bool clear = false;
  // In host memory. The first `prompt_length` belong to the prompt, and the rest were generated.
  std::span<const Token> tokens;
  int prompt_length = 0;
};

struct TokenLogprob {
  Token token;
  float logprob;
};

struct Sampled {
  Token token = 0;
  float logprob = 0;
  std::vector<TokenLogprob> top;  // best first
  // The first logit was NaN. All logits are, once a NaN has entered the hidden states.
  bool has_nan = false;
};

}  // namespace tandem::kernels
