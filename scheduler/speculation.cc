#include "scheduler/speculation.h"

#include <algorithm>
#include <cmath>

#include "scheduler/size_class.h"

namespace tandem::scheduler {
namespace {

// The last steps of each period try the slower way: one to change over, and three to be timed.
constexpr int kPeriodSteps = 128;
constexpr int kTrialSteps = 4;
// The weight of one draft in the running acceptance.
constexpr double kDraftWeight = 1.0 / 24;
// Drafting is never free: a measured ratio below this is noise.
constexpr double kMinCostRatio = 1.05;

}  // namespace

void SpeculationPolicy::Timing::Add(double seconds) { recent_[count_++ % kKept] = seconds; }

double SpeculationPolicy::Timing::seconds() const { return std::ranges::min(recent_); }

bool SpeculationPolicy::ShouldDraft(int sequences) const {
  const auto found = classes_.find(SizeClassOf(sequences));
  if (found == classes_.end() || !found->second.drafting.known()) return true;
  const SizeClass& measured = found->second;
  if (!measured.plain.known()) return false;
  const double cost_ratio = measured.drafting.seconds() / measured.plain.seconds();
  const bool pays = std::max(cost_ratio, kMinCostRatio) < 1 + gain_;
  const bool trial = measured.phase >= kPeriodSteps - kTrialSteps;
  return trial ? !measured.drafted_before_trial : pays;
}

void SpeculationPolicy::Record(const Step& step) {
  SizeClass& measured = classes_[SizeClassOf(step.sequences)];
  if (measured.phase < kPeriodSteps - kTrialSteps) measured.drafted_before_trial = step.drafted;
  measured.phase = (measured.phase + 1) % kPeriodSteps;
  // A step that switches between the two ways either drafts or verifies, so it is not timed.
  if (step.drafted == last_drafted_ && step.is_typical) {
    (step.drafted ? measured.drafting : measured.plain).Add(step.seconds);
  }
  if (last_drafted_) {
    const double weight = 1 - std::pow(1 - kDraftWeight, step.sequences);
    gain_ += weight * (static_cast<double>(step.accepted) / step.sequences - gain_);
  }
  last_drafted_ = step.drafted;
}

}  // namespace tandem::scheduler
