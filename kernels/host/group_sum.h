// The weighted sum of one token's outputs from one expert group. Whichever rank computes it runs
// this code, and so gets the same bits.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/numbers.h"

namespace tandem::kernels {

struct WeightedOutput {
  float weight;
  const uint16_t* values;
};

// Calls take(first, sums) for runs of the `width` columns. `sums` are the run's values, not yet
// rounded.
template <typename Take>
void SumGroup(std::span<const WeightedOutput> outputs, int width, Take take) {
  // With a fixed number of columns, the compiler uses vector instructions.
  const auto sum_run = [&]<int kColumns>(int first) {
    float sums[kColumns] = {};
    for (const WeightedOutput& output : outputs) {
      for (int i = 0; i < kColumns; ++i) {
        sums[i] += output.weight * Bf16ToFloat(output.values[first + i]);
      }
    }
    take(first, std::span(sums));
  };
  constexpr int kRun = 32;
  int first = 0;
  for (; first + kRun <= width; first += kRun) sum_run.template operator()<kRun>(first);
  for (; first < width; ++first) sum_run.template operator()<1>(first);
}

}  // namespace tandem::kernels
