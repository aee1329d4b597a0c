// The types that the life cycle shares with the front end.
#pragma once

#include <absl/container/inlined_vector.h>

#include <chrono>
#include <cstdint>
#include <vector>

#include "base/status.h"
#include "base/token.h"

namespace tandem::server {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

constexpr double InSeconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// Both start at 1 and grow with time. A worker that joins again gets a new key.
enum class RequestId : uint64_t {};
enum class WorkerKey : uint64_t {};

// Stands for one run of a worker's process, or of a unit, however often that joins.
enum class Incarnation : uint64_t {};

// Numbers the calls that a router has accepted, from 1. A draining worker serves those up to some
// number, so it may serve none, and it never serves a call that has yet to come.
enum class AdmissionId : uint64_t { kNone = 0, kEverySoFar = UINT64_MAX - 1, kFuture = UINT64_MAX };

enum class FinishReason { kNone, kStop, kLength, kToolCalls };

struct Logprob {
  Token token = 0;
  float logprob = 0;
};

// The log-probabilities at one position.
struct TokenLogprobs {
  Logprob chosen;
  // The most likely tokens, best first.
  std::vector<Logprob> top;
  // False for a prompt's first token, which has no log-probability.
  bool scored = true;
  // The index of the character in which the token begins, counted over the echoed prompt and the
  // answer together. The detokenizer sets it.
  int text_offset = 0;
};

// The tokens that one step added to a request, or the error that ended the request.
struct TokenOutput {
  // Counts the request's outputs from 0, since different threads may deliver them.
  int index = 0;
  // When the router received the tokens.
  Time time;
  // Empty only with an error, or if the request has a max_tokens of 0.
  absl::InlinedVector<Token, 4> tokens;
  // One for each token, if the request asked for them.
  std::vector<TokenLogprobs> logprobs;
  // kStop if the last token is a stop token, or else kLength if it reached the limit. Stop strings
  // and tool calls are the front end's business.
  FinishReason finish = FinishReason::kNone;
  absl::Status error;

  // Only the first output has these three.
  // One for each token of the prompt, if the request asked for them.
  std::vector<TokenLogprobs> prompt_logprobs;
  // How many of the prompt's tokens came from the prefix cache.
  int cached_tokens = 0;
  // The time from the prompt's first step to its first token.
  float prefill_seconds = 0;

  bool last() const { return finish != FinishReason::kNone || !error.ok(); }
};

}  // namespace tandem::server
