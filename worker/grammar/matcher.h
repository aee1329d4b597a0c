#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/status.h"
#include "base/token.h"

namespace xgrammar {
class GrammarMatcher;
}

namespace tandem::worker {

// Computes the token masks of one answer. A mask allows the tokens that the grammar allows next,
// and forbids the stop tokens until the grammar is complete and min_tokens is reached. If the
// grammar allows nothing but a stop token, min_tokens is ignored. Masks have the format of
// SampleRequest::mask. Not thread-safe.
class GrammarMatcher {
 public:
  struct Options {
    int vocab_size = 0;
    int min_tokens = 0;
    std::vector<Token> stop_tokens;
    // Without a grammar, the masks only enforce min_tokens.
    bool has_grammar = false;
    // The whole batch waits for a mask, so an answer fails once its masks have used this much CPU
    // time beyond an allowance of 5 ms each. A typical mask takes 0.05 ms.
    double spare_seconds = 2;
  };

  explicit GrammarMatcher(Options options);

  // Takes the result of compiling the grammar, which makes the matcher ready or failed.
  void Start(absl::StatusOr<std::shared_ptr<xgrammar::GrammarMatcher>> compiled);
  bool has_grammar() const { return options_.has_grammar; }
  bool ready() const { return !options_.has_grammar || matcher_ != nullptr; }
  // InvalidArgument if the grammar did not compile, or the answer cannot or may not go on.
  const absl::Status& status() const { return status_; }

  // Accepts the new tokens of `answer` and computes the mask for the next one. The answer only
  // grows from call to call, and has no stop token. Does nothing until ready, or after an error.
  void Advance(std::span<const Token> answer);
  // Computes the mask after each draft token, without accepting any. Returns how many drafts are
  // worth verifying: those before the first one that is forbidden or would end the answer.
  int LookAhead(std::span<const Token> drafts);

  // The mask for the token that follows the answer's first `length` tokens. Empty if all tokens are
  // allowed, or if it has not been computed. Valid until the next Advance or LookAhead.
  std::span<const uint32_t> Mask(int length) const;

 private:
  // Sets masks_[ahead] from XGrammar's state. Returns false if it allows no token.
  bool FillMask(int ahead);

  Options options_;
  std::shared_ptr<xgrammar::GrammarMatcher> matcher_;
  absl::Status status_;
  // How many tokens of the answer have been accepted.
  int accepted_ = 0;
  // With a grammar, masks_[i] is for token accepted_ + i of the answer, for i < valid_masks_.
  // Without one, there is a single mask, which forbids the stop tokens.
  std::vector<std::vector<uint32_t>> masks_;
  int valid_masks_ = 0;
};

}  // namespace tandem::worker
