#pragma once

#include <optional>
#include <string>

#include "server/lifecycle/types.h"
#include "tandem/cluster/worker.pb.h"

namespace tandem::server {

// The token ids of one request: its prompt, and what has been generated so far. It checks every
// token, from either pool, against the stop tokens and the length limit. It knows nothing of text.
class Generation {
 public:
  // `sequence` has the prompt, the sampling parameters and the stop tokens. Without `max_tokens`,
  // the answer may fill the context. With 0, the prompt is computed and its token is dropped.
  Generation(cluster::Sequence sequence, std::optional<int> max_tokens);

  // Sets the length limit for a context of this many tokens, or says why the request is too long
  // and changes nothing. It must not have had a token.
  absl::Status FitTo(int context);
  // Lets an answer without `max_tokens` fill a context that has grown. The limit never falls.
  void Extend(int context);

  // Whether `output` has tokens of the vocabulary, with log-probabilities if they were asked for.
  bool IsWellFormed(const cluster::Tokens::Output& output, int vocab_size) const;

  // Takes a well-formed output's tokens up to the one that ends the answer, and drops the rest.
  TokenOutput Append(const cluster::Tokens::Output& output);

  // The sequence from which a new attempt continues, until it is `end` tokens long.
  cluster::Sequence Continuation(int end) const;

  const std::string& request_id() const { return sequence_.request_id(); }
  // Of the prompt and the answer together.
  int length() const { return sequence_.tokens_size(); }
  int generated() const { return length() - sequence_.prompt_length(); }
  // How many more tokens may be generated.
  int remaining() const { return limit_ - generated(); }
  int final_length() const { return sequence_.prompt_length() + limit_; }
  bool open_ended() const { return !max_tokens_; }

 private:
  void ReadPrefillResult(const cluster::Tokens::Output& output, TokenOutput& result);

  cluster::Sequence sequence_;
  std::optional<int> max_tokens_;
  int limit_ = 0;
};

}  // namespace tandem::server
