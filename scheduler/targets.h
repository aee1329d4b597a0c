#pragma once

namespace tandem::scheduler {

// The latency targets (SLOs) that define goodput, and that the pools are sized for.
struct Targets {
  // Time to first token, counted from the request's arrival.
  double ttft_ms = 2000;
  // Time per output token: the mean over a response's tokens after the first.
  double tpot_ms = 100;
};

}  // namespace tandem::scheduler
