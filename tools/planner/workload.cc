#include "tools/planner/workload.h"

#include <algorithm>
#include <cmath>

namespace tandem::planner {

Workload DescribedWorkload(Lengths input, Lengths output, double hit_ratio) {
  // The expected length of the request that a randomly chosen token belongs to.
  const auto by_token = [](Lengths of) { return of.mean * (1 + of.spread * of.spread); };
  const double cached = std::min(hit_ratio * input.mean, input.mean - 1);
  return {.input = input.mean,
          .cached = cached,
          .output = output.mean,
          .prefill_context = by_token(input) * (1 + cached / input.mean) / 2,
          .decode_context = input.mean + by_token(output) / 2,
          .spread = input.spread,
          .longest = input.mean + output.mean};
}

Workload ObservedWorkload(std::span<const Request> requests) {
  Workload load;
  double squares = 0;
  for (const Request& request : requests) {
    const double cached = std::min(request.cached, request.input - 1);
    const double computed = request.input - cached;
    load.input += request.input;
    load.cached += cached;
    load.output += request.output;
    load.prefill_context += computed * (cached + computed / 2);
    load.decode_context += request.output * (request.input + request.output / 2);
    load.longest = std::max(load.longest, request.input + request.output);
    squares += computed * computed;
  }
  const auto count = static_cast<double>(requests.size());
  load.prefill_context /= load.computed();
  load.decode_context /= load.output;
  load.spread = std::sqrt(std::max(0.0, squares * count / std::pow(load.computed(), 2) - 1));
  for (double* total : {&load.input, &load.cached, &load.output}) *total /= count;
  return load;
}

}  // namespace tandem::planner
