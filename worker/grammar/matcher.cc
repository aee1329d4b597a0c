#include "worker/grammar/matcher.h"

#include <xgrammar/matcher.h>

#include <algorithm>
#include <ctime>
#include <exception>
#include <utility>

namespace tandem::worker {
namespace {

constexpr double kSecondsPerMask = 0.005;

double ThreadSeconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

// XGrammar throws where a check of its own fails, which must not end the worker.
absl::Status MatcherFailed(const std::exception& error) {
  return InvalidArgument("the grammar cannot be followed: {}", error.what());
}

uint32_t BitOf(Token token) { return 1U << (token % 32); }

}  // namespace

GrammarMatcher::GrammarMatcher(Options options) : options_(std::move(options)) {
  if (options_.has_grammar) return;
  auto& mask = masks_.emplace_back(xgrammar::GetBitmaskSize(options_.vocab_size), ~0U);
  for (const Token stop : options_.stop_tokens) mask[stop / 32] &= ~BitOf(stop);
}

void GrammarMatcher::Start(absl::StatusOr<std::shared_ptr<xgrammar::GrammarMatcher>> compiled) {
  status_ = compiled.status();
  matcher_ = std::move(compiled).value_or(nullptr);
}

void GrammarMatcher::Advance(std::span<const Token> answer) try {
  if (matcher_ == nullptr || !status_.ok()) return;
  if (valid_masks_ > 0 && accepted_ == std::ssize(answer)) return;
  valid_masks_ = 0;
  while (accepted_ < std::ssize(answer) && matcher_->AcceptToken(answer[accepted_])) ++accepted_;
  if (accepted_ < std::ssize(answer)) {
    status_ = InvalidArgument("token {} of the answer does not fit its grammar", accepted_ + 1);
  } else if (!FillMask(0)) {
    status_ = InvalidArgument(
        "the answer cannot go on after {} tokens: the schema needs text that the model has no "
        "token for, stop tokens aside",
        accepted_);
  } else if (options_.spare_seconds < 0) {
    status_ =
        InvalidArgument("the schema is too slow to enforce; use fewer branches that begin alike");
  }
} catch (const std::exception& error) {
  status_ = MatcherFailed(error);
}

int GrammarMatcher::LookAhead(std::span<const Token> drafts) try {
  if (matcher_ == nullptr) return static_cast<int>(drafts.size());
  if (valid_masks_ == 0) return 0;
  valid_masks_ = 1;
  int taken = 0;
  for (const Token draft : drafts) {
    const bool allowed = (masks_[taken][draft / 32] & BitOf(draft)) != 0;
    const bool stops = std::ranges::count(options_.stop_tokens, draft) > 0;
    if (!allowed || stops || !matcher_->AcceptToken(draft) || !FillMask(++taken)) break;
  }
  matcher_->Rollback(taken);
  return valid_masks_ - 1;
} catch (const std::exception& error) {
  status_ = MatcherFailed(error);
  return 0;
}

std::span<const uint32_t> GrammarMatcher::Mask(int length) const {
  if (!options_.has_grammar && length < options_.min_tokens) return masks_.front();
  const int ahead = length - accepted_;
  if (ahead >= 0 && ahead < valid_masks_) return masks_[ahead];
  return {};
}

bool GrammarMatcher::FillMask(int ahead) {
  int64_t words = xgrammar::GetBitmaskSize(options_.vocab_size);
  if (ahead == std::ssize(masks_)) masks_.emplace_back(words);
  std::vector<uint32_t>& mask = masks_[ahead];
  DLTensor tensor{.data = mask.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &words};
  const double start = ThreadSeconds();
  matcher_->FillNextTokenBitmask(&tensor);
  options_.spare_seconds += kSecondsPerMask - (ThreadSeconds() - start);
  // XGrammar may set the bits past the vocabulary's end.
  if (options_.vocab_size % 32 != 0) mask.back() &= BitOf(options_.vocab_size) - 1;

  const auto any = [&] { return std::ranges::any_of(mask, std::identity()); };
  for (const Token stop : options_.stop_tokens) mask[stop / 32] &= ~BitOf(stop);
  if (matcher_->IsCompleted() && (accepted_ + ahead >= options_.min_tokens || !any())) {
    for (const Token stop : options_.stop_tokens) mask[stop / 32] |= BitOf(stop);
  }
  if (!any()) return false;
  valid_masks_ = ahead + 1;
  return true;
}

}  // namespace tandem::worker
