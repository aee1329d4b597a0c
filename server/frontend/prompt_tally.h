#pragma once

#include <optional>

namespace tandem::server {

// Works out how much of a prompt came from the prefix cache. Any one of the prompt's choices may be
// the one that computes it, while the others reuse that work. So the true count is the least of
// theirs, and is known only once each choice has had a token or has ended.
class PromptTally {
 public:
  explicit PromptTally(int choices) : pending_(choices) {}

  // Each choice calls this once: with its cached tokens at its first token, or with nothing if it
  // ends without a token. The last call returns the prompt's cached tokens, unless no choice had a
  // token.
  std::optional<int> Report(std::optional<int> cached_tokens) {
    if (cached_tokens && (!min_ || *cached_tokens < *min_)) min_ = cached_tokens;
    return --pending_ == 0 ? min_ : std::nullopt;
  }

 private:
  int pending_;
  std::optional<int> min_;
};

}  // namespace tandem::server
