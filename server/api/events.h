// The typed events of a response, which each protocol's adapter writes out in its own format.
//
// A response is any number of ChoiceDeltas, and then one ResponseEnd or one ResponseError. If it is
// not streamed, all events come together: one delta for each choice, in order, and the end; or else
// the error alone.
#pragma once

#include <variant>

#include "server/api/packed_logprobs.h"
#include "server/lifecycle/types.h"
#include "server/text/chat/reply.h"

namespace tandem::server {

struct Usage {
  // A prompt counts once, however many choices it has.
  int prompt_tokens = 0;
  // The prompt tokens that no choice had to compute.
  int cached_tokens = 0;
  int completion_tokens = 0;
  // The completion tokens that are reasoning, its markers included.
  int reasoning_tokens = 0;
};

// What is new in one choice.
struct ChoiceDelta {
  // The prompt's index times n, plus the choice's own.
  int choice = 0;
  // Whole characters. It may be empty.
  text::Reply reply;
  // One for each new token, if the request asked for them.
  PackedLogprobs logprobs;
  // These mark the choice's first delta, and its last.
  bool first = false;
  FinishReason finish = FinishReason::kNone;

  bool last() const { return finish != FinishReason::kNone; }
};

// All choices have finished.
struct ResponseEnd {
  Usage usage;
};

// One of the choices failed, or the response took too much memory.
struct ResponseError {
  absl::Status status;
};

using Event = std::variant<ChoiceDelta, ResponseEnd, ResponseError>;

// What an adapter must know of the request in order to write its response.
struct ResponseOptions {
  bool stream = false;
  bool include_usage = false;
  bool usage_in_every_chunk = false;
  bool logprobs = false;
};

// The name that OpenAI's API and tandem.v1 give it.
constexpr const char* FinishReasonName(FinishReason finish) {
  return finish == FinishReason::kLength      ? "length"
         : finish == FinishReason::kToolCalls ? "tool_calls"
                                              : "stop";
}

}  // namespace tandem::server
