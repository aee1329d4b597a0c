#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/status.h"
#include "base/token.h"
#include "worker/grammar/shared_grammar.h"

namespace tandem::worker {

struct MaskOptions {
  int vocab_size = 0;
  int min_tokens = 0;
  std::vector<Token> stop_tokens;
};

// A mask, or the taking of a token, is slow if it is more work than this. Only slow work counts
// toward an answer's limit.
inline constexpr int64_t kSlowMaskWork = 3 * kWorkPerMillisecond;

struct AnswerLimits {
  // An answer starts with this much credit for slow work, and each token earns some of it back.
  int64_t max_credit = 2000 * kWorkPerMillisecond;
  int64_t credit_per_token = 50 * kWorkPerMillisecond;
  // The most Earley items that it may need at once, which is 1.4 MB.
  int64_t max_items = 32'768;
};

// Computes the token masks of one answer, on the caller's thread. A mask allows the tokens that the
// grammar allows next, and forbids the stop tokens until the grammar is complete and min_tokens is
// reached. If the grammar allows nothing but a stop token, min_tokens is ignored. Masks have the
// format of SampleRequest::mask. Not thread-safe.
class AnswerMasks {
 public:
  AnswerMasks(std::shared_ptr<SharedGrammar> grammar, MaskOptions options,
              const AnswerLimits& limits = {});

  // InvalidArgument if the answer cannot go on, or has passed a limit.
  const absl::Status& status() const { return status_; }
  int64_t items() const { return parser_ ? parser_->items() : 0; }
  // Whether Advance has nothing to do.
  bool IsUpToDate(std::span<const Token> answer) const {
    return !status_.ok() || (valid_masks_ > 0 && accepted_ == std::ssize(answer));
  }

  // Accepts the new tokens of `answer` and computes the mask for the next one, or fails. The answer
  // only grows from call to call, and has no stop token. Returns false if `meter` interrupted it;
  // the next call then goes on. Interruptions change neither the masks nor the limits.
  bool Advance(std::span<const Token> answer, WorkMeter& meter);
  // Computes the mask after each draft token, without accepting any. Returns how many drafts are
  // worth verifying: those before the first one that is forbidden, would end the answer, or is
  // interrupted. The meter's limit must be at most kSlowMaskWork.
  int LookAhead(std::span<const Token> drafts, WorkMeter& meter);

  // The mask for the token that follows the answer's first `length` tokens, or an empty one if it
  // has not been computed. Valid until the next Advance or LookAhead.
  std::span<const uint32_t> Mask(int length) const;

 private:
  absl::Status AcceptAndFill(std::span<const Token> answer, WorkMeter& meter);
  // Runs `task`, and returns its work. The task is interrupted once that exceeds the credit.
  int64_t WithinCredit(WorkMeter& meter, auto task);
  absl::Status Charge(int64_t work);
  // Sets masks_[0] to the tokens that the grammar allows, and returns the work that this takes
  // without the cache.
  int64_t FillOrRecall(WorkMeter& meter);
  // Applies the rules for stop tokens to masks_[ahead]. Returns false if it allows no token.
  bool FinishMask(int ahead);

  const std::shared_ptr<SharedGrammar> grammar_;
  const MaskOptions options_;
  const AnswerLimits limits_;
  std::optional<Parser> parser_;
  absl::Status status_;
  // How many tokens of the answer have been accepted.
  int accepted_ = 0;
  int64_t credit_;
  // The parser is compacted when it has more items than this.
  int64_t compact_above_;
  // The work of the last mask, or as much of it as was done before an interruption.
  int64_t mask_work_ = 0;
  // masks_[i] is for token accepted_ + i of the answer, for i < valid_masks_.
  std::vector<std::vector<uint32_t>> masks_;
  int valid_masks_ = 0;
};

}  // namespace tandem::worker
