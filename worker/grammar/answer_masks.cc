#include "worker/grammar/answer_masks.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <exception>
#include <utility>

namespace tandem::worker {
namespace {

// Compacting a parser with fewer items than this is not worth its time.
constexpr int64_t kSpareItems = 1024;
// A mask is cached if it is this much work, and some more for each item that its key must hold.
constexpr int64_t kCachedMaskWork = kWorkPerMillisecond / 10;
constexpr int64_t kCachedMaskWorkPerItem = 10;

// XGrammar throws where a check of its own fails, which must not end the worker.
absl::Status MatcherFailed(const std::exception& error) {
  return InvalidArgument("the grammar cannot be followed: {}", error.what());
}

uint32_t BitOf(Token token) { return 1U << (token % 32); }

}  // namespace

AnswerMasks::AnswerMasks(std::shared_ptr<SharedGrammar> grammar, MaskOptions options,
                         const AnswerLimits& limits)
    : grammar_(std::move(grammar)),
      options_(std::move(options)),
      limits_(limits),
      credit_(limits.max_credit),
      compact_above_(std::min(kSpareItems, limits.max_items)),
      masks_(1, std::vector<uint32_t>((options_.vocab_size + 31) / 32)) {}

int64_t AnswerMasks::WithinCredit(WorkMeter& meter, auto task) {
  const int64_t before = meter.used();
  const absl::Cleanup restore = [&meter, limit = meter.limit()] { meter.set_limit(limit); };
  const int64_t most = std::max(credit_, kSlowMaskWork);
  meter.set_limit(std::min(meter.limit(), before + most));
  try {
    task();
    return meter.used() - before;
  } catch (const WorkMeter::Interrupted& interrupted) {
    const int64_t work = interrupted.needed - before;
    if (work > most) return work;
    mask_work_ = std::max(mask_work_, work);
    throw;
  }
}

absl::Status AnswerMasks::Charge(int64_t work) {
  // Whether a quick mask is computed at all depends on the drafts, so it must not count.
  if (work > kSlowMaskWork) credit_ -= work;
  if (credit_ >= 0) return absl::OkStatus();
  return InvalidArgument(
      "the schema is too slow to enforce after {} tokens; use fewer branches that begin alike",
      accepted_);
}

bool AnswerMasks::Advance(std::span<const Token> answer, WorkMeter& meter) try {
  if (IsUpToDate(answer)) return true;
  valid_masks_ = 0;
  status_ = AcceptAndFill(answer, meter);
  return true;
} catch (const WorkMeter::Interrupted&) {
  return false;
} catch (const std::exception& error) {
  status_ = MatcherFailed(error);
  return true;
}

absl::Status AnswerMasks::AcceptAndFill(std::span<const Token> answer, WorkMeter& meter) {
  if (!parser_) parser_.emplace(*grammar_->compiled.grammar, grammar_->tables, meter);
  while (true) {
    if (parser_->items() > compact_above_) {
      parser_->Compact(meter);
      if (parser_->items() > limits_.max_items) {
        return InvalidArgument(
            "the schema needs too much memory after {} tokens: the answer is nested too deeply, or "
            "fits too many branches at once",
            accepted_);
      }
      compact_above_ = std::min(2 * parser_->items() + kSpareItems, limits_.max_items);
    }
    if (accepted_ == std::ssize(answer)) break;
    bool fits = false;
    RETURN_IF_ERROR(
        Charge(WithinCredit(meter, [&] { fits = parser_->Accept(answer[accepted_], meter); })));
    if (!fits) {
      return InvalidArgument("token {} of the answer does not fit its grammar", accepted_ + 1);
    }
    ++accepted_;
    credit_ = std::min(credit_ + limits_.credit_per_token, limits_.max_credit);
  }
  mask_work_ = FillOrRecall(meter);
  RETURN_IF_ERROR(Charge(mask_work_));
  if (FinishMask(0)) return absl::OkStatus();
  return InvalidArgument(
      "the answer cannot go on after {} tokens: the schema needs text that the model has no token "
      "for, stop tokens aside",
      accepted_);
}

int64_t AnswerMasks::FillOrRecall(WorkMeter& meter) {
  const int64_t worth_caching = kCachedMaskWork + kCachedMaskWorkPerItem * parser_->items();
  std::string key;
  if (mask_work_ > worth_caching) {
    key = parser_->Key(meter);
    if (const auto known = grammar_->masks.Find(key)) {
      masks_[0] = known->mask;
      return known->work;
    }
  }
  bool filled = false;
  const int64_t work = WithinCredit(meter, [&] {
    parser_->FillMask(masks_[0], meter);
    filled = true;
  });
  if (filled && !key.empty() && work > worth_caching) {
    grammar_->masks.Insert(key, {masks_[0], work});
  }
  return work;
}

int AnswerMasks::LookAhead(std::span<const Token> drafts, WorkMeter& meter) try {
  if (valid_masks_ == 0) return 0;
  valid_masks_ = 1;
  int taken = 0;
  try {
    for (const Token draft : drafts) {
      const bool allowed = (masks_[taken][draft / 32] & BitOf(draft)) != 0;
      const bool stops = std::ranges::count(options_.stop_tokens, draft) > 0;
      if (!allowed || stops || !parser_->Accept(draft, meter)) break;
      if (++taken == std::ssize(masks_)) masks_.emplace_back(masks_[0].size());
      parser_->FillMask(masks_[taken], meter);
      if (meter.used() > meter.limit() || !FinishMask(taken)) break;
    }
  } catch (const WorkMeter::Interrupted&) {
    // The drafts that have their masks are still worth verifying.
  }
  parser_->Rollback(taken);
  return valid_masks_ - 1;
} catch (const std::exception& error) {
  status_ = MatcherFailed(error);
  return 0;
}

std::span<const uint32_t> AnswerMasks::Mask(int length) const {
  const int ahead = length - accepted_;
  if (ahead >= 0 && ahead < valid_masks_) return masks_[ahead];
  return {};
}

bool AnswerMasks::FinishMask(int ahead) {
  std::vector<uint32_t>& mask = masks_[ahead];
  // XGrammar may set the bits past the vocabulary's end.
  if (options_.vocab_size % 32 != 0) mask.back() &= BitOf(options_.vocab_size) - 1;

  const auto any = [&] { return std::ranges::any_of(mask, std::identity()); };
  for (const Token stop : options_.stop_tokens) mask[stop / 32] &= ~BitOf(stop);
  if (parser_->completed() && (accepted_ + ahead >= options_.min_tokens || !any())) {
    for (const Token stop : options_.stop_tokens) mask[stop / 32] |= BitOf(stop);
  }
  if (!any()) return false;
  valid_masks_ = ahead + 1;
  return true;
}

}  // namespace tandem::worker
