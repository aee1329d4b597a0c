// The mean and the percentiles of weighted samples.
#pragma once

#include <vector>

namespace tandem::tools {

struct Sample {
  double value = 0;
  // How many times the value counts. It is at least 1.
  double weight = 1;
};

class Distribution {
 public:
  Distribution() = default;
  explicit Distribution(std::vector<Sample> samples);

  // The other accessors may be called only if this is false.
  bool empty() const { return values_.empty(); }
  double mean() const { return mean_; }
  // `percent` is from 0 (minimum) to 100 (maximum). Interpolates between the two nearest ranks, as
  // NumPy does.
  double Percentile(double percent) const;

 private:
  double AtRank(double rank) const;

  // The values in ascending order, and for each the total weight up to and including it.
  std::vector<double> values_;
  std::vector<double> cumulative_weights_;
  double mean_ = 0;
};

}  // namespace tandem::tools
