#include "scheduler/overlap_policy.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "scheduler/size_class.h"

namespace tandem::scheduler {
namespace {

// A GPU needs two steps of a new shape to build its graph, which leaves two to be timed.
constexpr int kTimedPhaseSteps = 4;
// With a step in flight, a trial goes on for up to two steps until its last time is known.
constexpr int kLongestTrial = kTimedPhaseSteps + 2;
constexpr double kTrialShareOfTime = 0.01;
constexpr int kMinRestSteps = 32;
// The weight of one trial in the moving average.
constexpr double kTrialWeight = 0.5;
// Splitting can at best halve a step's time and at worst double it. More than that is noise.
constexpr double kMaxTimeRatio = 2;

}  // namespace

OverlapPolicy::Choice OverlapPolicy::SizeClass::choice() const {
  const bool is_trial = phase == kTrial;
  return {split != is_trial ? 2 : 1, is_trial};
}

void OverlapPolicy::SizeClass::Conclude() {
  const double usual = (seconds[kBeforeTrial] + seconds[kAfterTrial]) / 2;
  const double ratio = split ? usual / seconds[kTrial] : seconds[kTrial] / usual;
  const double measured = std::log(std::clamp(ratio, 1 / kMaxTimeRatio, kMaxTimeRatio));
  log_ratio += kTrialWeight * (measured - log_ratio);
  split = log_ratio < 0;
  const double lost_steps = kLongestTrial * std::expm1(std::abs(log_ratio));
  rest_steps = std::max(kMinRestSteps, static_cast<int>(lost_steps / kTrialShareOfTime));
}

OverlapPolicy::Choice OverlapPolicy::Choose(int tokens) const {
  if (classes_.empty()) return {};
  const int size = SizeClassOf(tokens);
  auto nearest = classes_.lower_bound(size);
  if (nearest != classes_.end() && nearest->first == size) return nearest->second.choice();
  // A new size begins with the way of the nearest known one.
  if (nearest == classes_.end() ||
      (nearest != classes_.begin() && size - std::prev(nearest)->first < nearest->first - size)) {
    --nearest;
  }
  return {nearest->second.split ? 2 : 1};
}

void OverlapPolicy::Record(int tokens, int micro_batches, double seconds) {
  if (!(seconds > 0)) return;
  SizeClass& size = classes_.try_emplace(SizeClassOf(tokens), SizeClass{.split = micro_batches > 1})
                        .first->second;
  // This step was chosen before the phase changed.
  if (micro_batches != size.choice().micro_batches) return;
  if (size.phase != kRest) {
    double& shortest = size.seconds[size.phase];
    shortest = size.steps == 0 ? seconds : std::min(shortest, seconds);
  }
  if (++size.steps < (size.phase == kRest ? size.rest_steps : kTimedPhaseSteps)) return;
  if (size.phase == kAfterTrial) size.Conclude();
  size.phase = size.phase == kRest ? kBeforeTrial : static_cast<Phase>(size.phase + 1);
  size.steps = 0;
}

}  // namespace tandem::scheduler
