#include "tools/common/distribution.h"

#include <algorithm>
#include <cmath>

namespace tandem::tools {

Distribution::Distribution(std::vector<Sample> samples) {
  std::ranges::sort(samples, {}, &Sample::value);
  double weight = 0;
  double sum = 0;
  for (const Sample& sample : samples) {
    weight += sample.weight;
    sum += sample.value * sample.weight;
    values_.push_back(sample.value);
    cumulative_weights_.push_back(weight);
  }
  if (!samples.empty()) mean_ = sum / weight;
}

double Distribution::Percentile(double percent) const {
  const double rank = percent / 100 * (cumulative_weights_.back() - 1);
  return std::lerp(AtRank(std::floor(rank)), AtRank(std::ceil(rank)), rank - std::floor(rank));
}

double Distribution::AtRank(double rank) const {
  const size_t index =
      std::ranges::upper_bound(cumulative_weights_, rank) - cumulative_weights_.begin();
  return values_[std::min(index, values_.size() - 1)];
}

}  // namespace tandem::tools
