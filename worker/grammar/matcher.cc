#include "worker/grammar/matcher.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "worker/grammar/manager.h"

namespace tandem::worker {

// While `busy` is true, only a job of the manager's pool touches the rest.
struct GrammarMatcher::Progress {
  Progress(std::shared_ptr<SharedGrammar> grammar, MaskOptions options, const AnswerLimits& limits)
      : masks(std::move(grammar), std::move(options), limits) {}

  AnswerMasks masks;
  // The work of the last Advance, which predicts that of the next.
  int64_t last_work = 0;
  std::atomic<bool> busy = false;
};

GrammarMatcher::GrammarMatcher(Options options) : options_(std::move(options)) {
  if (options_.has_grammar) return;
  no_stop_mask_.assign((options_.vocab_size + 31) / 32, ~0U);
  for (const Token stop : options_.stop_tokens) no_stop_mask_[stop / 32] &= ~(1U << (stop % 32));
}

GrammarMatcher::~GrammarMatcher() { stop_.request_stop(); }

void GrammarMatcher::SetGrammar(GrammarManager& manager, std::string grammar) {
  manager_ = &manager;
  text_ = std::move(grammar);
}

bool GrammarMatcher::Start() {
  if (progress_ != nullptr) return true;
  if (manager_ == nullptr) return false;
  if (grammar_ == nullptr) grammar_ = manager_->Use(std::exchange(text_, {}));
  status_ = grammar_->status;
  if (grammar_->shared == nullptr) return false;
  progress_ = std::make_shared<Progress>(
      grammar_->shared, MaskOptions{options_.vocab_size, options_.min_tokens, options_.stop_tokens},
      manager_->limits_.answer);
  return true;
}

void GrammarMatcher::RunInStep(auto task) {
  const GrammarLimits& limits = manager_->limits_;
  int64_t& spare = manager_->spare_work_;
  // A sequence that would probably use up the shared allowance in vain leaves it to the others.
  const bool may_share = progress_->last_work <= limits.work_per_mask + spare;
  WorkMeter meter(limits.work_per_mask + (may_share ? spare : 0));
  task(meter);
  spare -= std::clamp<int64_t>(meter.used() - limits.work_per_mask, 0, spare);
  manager_->step_work_ += meter.used();
  // The meter cannot interrupt the parsing of one byte.
  if (meter.used() > meter.limit() + kSlowMaskWork) grammar_->has_slow_bytes = true;
}

void GrammarMatcher::Advance(std::span<const Token> answer) {
  if (!status_.ok() || !Start() || progress_->busy) return;
  AnswerMasks& masks = progress_->masks;
  ready_ = masks.IsUpToDate(answer);
  if (!ready_ && !grammar_->has_slow_bytes) {
    RunInStep([&](WorkMeter& meter) {
      ready_ = masks.Advance(answer, meter);
      progress_->last_work = ready_ ? meter.used() : std::max(progress_->last_work, meter.used());
    });
  }
  if (!ready_) return AdvanceInBackground(answer);
  status_ = masks.status();
  ready_ = status_.ok();
}

void GrammarMatcher::AdvanceInBackground(std::span<const Token> answer) {
  progress_->busy = true;
  auto run = [progress = progress_, answer = std::vector(answer.begin(), answer.end()),
              &inbox = manager_->inbox_](WorkMeter& meter) {
    if (!progress->masks.Advance(answer, meter)) return false;
    progress->last_work = meter.used();
    progress->busy = false;
    inbox.Post([] {});
    return true;
  };
  const int64_t expected_work = progress_->last_work;
  manager_->mask_pool_.Submit({expected_work, stop_.get_token(), std::move(run)});
}

int GrammarMatcher::LookAhead(std::span<const Token> drafts) {
  if (!options_.has_grammar) return static_cast<int>(drafts.size());
  if (!ready_ || grammar_->has_slow_bytes || progress_->last_work > kSlowMaskWork) return 0;
  int usable = 0;
  RunInStep([&](WorkMeter& meter) {
    meter.set_limit(std::min(meter.limit(), kSlowMaskWork));
    usable = progress_->masks.LookAhead(drafts, meter);
  });
  status_ = progress_->masks.status();
  return usable;
}

std::span<const uint32_t> GrammarMatcher::Mask(int length) const {
  if (ready_) return progress_->masks.Mask(length);
  return length < options_.min_tokens ? no_stop_mask_ : std::span<const uint32_t>();
}

}  // namespace tandem::worker
