#include "worker/grammar/matcher.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <utility>

#include "worker/grammar/manager.h"

namespace tandem::worker {

// The part of a matcher that other threads work on. While it is busy, only its job may touch it.
class GrammarMatcher::Progress : public std::enable_shared_from_this<Progress> {
 public:
  Progress(GrammarManager& manager, const std::shared_ptr<SharedGrammar>& grammar,
           MaskOptions options, std::stop_token stop)
      : manager_(manager),
        grammar_(*grammar),
        stop_(std::move(stop)),
        masks_(grammar, std::move(options), manager.limits_.answer) {}

  bool busy() const { return busy_; }
  const AnswerMasks& masks() const { return masks_; }
  int usable_drafts() const { return usable_drafts_; }
  bool takes_drafts() const { return !grammar_.has_slow_bytes && last_work_ <= kSlowMaskWork; }

  // Returns whether there is work to do. If so, it is now busy, and Run must follow.
  bool Ask(std::span<const Token> answer, std::span<const Token> drafts) {
    answer_.insert(answer_.end(), answer.begin() + std::ssize(answer_), answer.end());
    drafts_.assign(drafts.begin(), drafts.end());
    usable_drafts_ = 0;
    busy_ = !masks_.IsUpToDate(answer) || !drafts.empty();
    return busy_;
  }

  // Does as much as the step can spare, and leaves the rest of a slow mask to the background.
  void Run() {
    bool done = masks_.IsUpToDate(answer_);
    if (!done && !grammar_.has_slow_bytes) {
      WithinAllowance([&](WorkMeter& meter) {
        done = masks_.Advance(answer_, meter);
        last_work_ = done ? meter.used() : std::max(last_work_, meter.used());
      });
    }
    if (!done) return FinishInBackground();
    if (!drafts_.empty() && takes_drafts()) {
      WithinAllowance([&](WorkMeter& meter) {
        meter.set_limit(kSlowMaskWork);
        usable_drafts_ = masks_.LookAhead(drafts_, meter);
      });
    }
    busy_ = false;
  }

 private:
  // Calls `task(meter)` with a mask's own allowance, and then draws on the one that the step's
  // masks share.
  void WithinAllowance(const std::function<void(WorkMeter&)>& task) {
    const int64_t own = manager_.limits_.work_per_mask;
    std::atomic<int64_t>& spare = manager_.spare_work_;
    // A sequence that would probably use up the shared allowance in vain leaves it to the others.
    const bool may_share = last_work_ <= own + spare;
    int64_t drawn = 0;
    const auto draw = [&](int64_t needed) {
      const int64_t more = needed + WorkMeter::kCheckInterval - own - drawn;
      for (int64_t left = spare; may_share && left >= more;) {
        if (!spare.compare_exchange_weak(left, left - more)) continue;
        drawn += more;
        return true;
      }
      return false;
    };
    WorkMeter meter(draw, own);
    task(meter);
    spare += std::clamp<int64_t>(own + drawn - meter.used(), 0, drawn);
    manager_.step_work_ += meter.used();
    // The meter cannot interrupt the parsing of one byte.
    if (meter.used() > own + drawn + kSlowMaskWork) grammar_.has_slow_bytes = true;
  }

  void FinishInBackground() {
    auto run = [self = shared_from_this(), &inbox = manager_.inbox_](WorkMeter& meter) {
      if (!self->masks_.Advance(self->answer_, meter)) return false;
      self->last_work_ = meter.used();
      self->busy_ = false;
      inbox.Post([] {});
      return true;
    };
    manager_.mask_pool_.Submit({last_work_, stop_, std::move(run)});
  }

  GrammarManager& manager_;
  // `masks_` keeps it alive.
  SharedGrammar& grammar_;
  const std::stop_token stop_;
  AnswerMasks masks_;
  // These are copies, since a job may outlive its sequence.
  std::vector<Token> answer_;
  std::vector<Token> drafts_;
  int usable_drafts_ = 0;
  // The work of the last mask, which predicts that of the next.
  int64_t last_work_ = 0;
  std::atomic<bool> busy_ = false;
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
      *manager_, grammar_->shared,
      MaskOptions{options_.vocab_size, options_.min_tokens, options_.stop_tokens},
      stop_.get_token());
  return true;
}

void GrammarMatcher::Advance(std::span<const Token> answer) {
  if (!status_.ok() || !Start() || progress_->busy()) return;
  if (progress_->Ask(answer, {})) progress_->Run();
  Poll();
}

void GrammarMatcher::Poll() {
  if (progress_ == nullptr) return;
  const bool busy = progress_->busy();
  if (!busy) status_ = progress_->masks().status();
  ready_ = !busy && status_.ok();
}

void GrammarMatcher::BeginMasks(std::span<const Token> answer, std::span<const Token> drafts) {
  TANDEM_CHECK(ready_);
  ready_ = false;
  if (progress_->Ask(answer, drafts)) {
    manager_->step_jobs_.Submit([progress = progress_] { progress->Run(); });
  }
}

std::optional<int> GrammarMatcher::FinishMasks() {
  manager_->step_jobs_.Finish();
  Poll();
  return ready_ ? std::optional(progress_->usable_drafts()) : std::nullopt;
}

bool GrammarMatcher::takes_drafts() const {
  return !options_.has_grammar || progress_->takes_drafts();
}

std::span<const uint32_t> GrammarMatcher::Mask(int length) const {
  if (ready_) return progress_->masks().Mask(length);
  return length < options_.min_tokens ? no_stop_mask_ : std::span<const uint32_t>();
}

}  // namespace tandem::worker
