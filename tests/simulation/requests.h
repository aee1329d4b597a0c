// Requests for a HashModel, and the answers that they must get.
#pragma once

#include <vector>

#include "tandem/cluster/worker.pb.h"
#include "tests/simulation/hash_model.h"

namespace tandem::simulation {

// A request whose prompt is `length` times the same token.
inline cluster::Sequence Repeating(Token token, int length, int max_tokens) {
  cluster::Sequence sequence;
  sequence.mutable_tokens()->Resize(length, token);
  sequence.set_prompt_length(length);
  sequence.set_max_tokens(max_tokens);
  sequence.mutable_sampling()->set_repetition_penalty(1);
  return sequence;
}

// Plain generation up to max_tokens, with none of a worker's code.
inline std::vector<Token> PlainAnswer(const cluster::Sequence& sequence) {
  std::vector<Token> tokens(sequence.tokens().begin(), sequence.tokens().end());
  for (int i = 0; i < sequence.max_tokens(); ++i) tokens.push_back(NextToken(tokens));
  return {tokens.begin() + sequence.tokens_size(), tokens.end()};
}

}  // namespace tandem::simulation
