// Summarizes requests as the few means that their cost depends on.
#pragma once

#include <optional>
#include <span>

namespace tandem::planner {

struct Workload {
  // Requests per second. If it is unset, the planner picks a rate.
  std::optional<double> rate;
  // Mean tokens per request. `input` includes `cached`, and exceeds it by at least one token.
  double input = 0;
  double cached = 0;
  double output = 0;
  // The mean context length of a computed prompt token, and that of an output token. These are
  // means over tokens, so long requests weigh more.
  double prefill_context = 0;
  double decode_context = 0;
  // The standard deviation of the number of computed prompt tokens, divided by its mean.
  double spread = 0;
  // Input plus output tokens of the longest known request. A rank must be able to hold its KV.
  double longest = 0;

  double computed() const { return input - cached; }
};

struct Lengths {
  double mean = 0;
  // The standard deviation divided by the mean.
  double spread = 0;
};

// Assumes that the two lengths are independent, and that every prompt has the same hit ratio.
Workload DescribedWorkload(Lengths input, Lengths output, double hit_ratio);

struct Request {
  double input = 0;
  double cached = 0;
  double output = 0;
};

// `requests` must not be empty, and each must have input and output tokens.
Workload ObservedWorkload(std::span<const Request> requests);

}  // namespace tandem::planner
