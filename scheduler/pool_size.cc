#include "scheduler/pool_size.h"

#include <algorithm>

#include "scheduler/headroom.h"

namespace tandem::scheduler {
namespace {

// Below this utilization, more ranks hardly shorten the queue.
constexpr double kMinUtilization = 0.5;
// In a queue with random arrivals, the 90th percentile of latency is ln(10) times the mean.
constexpr double kNinetiethPercentile = 2.3;
// If even a batch of one misses the TPOT target, the target becomes this many times its TPOT.
constexpr double kNearBest = 1.25;

double Ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

// The requests that wait for their first token and are in no step. Prefill holds them all, also
// those that wait for decode's pages.
double Backlog(const PoolLoad& prefill) {
  return std::max(prefill.running + prefill.waiting - prefill.batched, 0.0);
}

// The share of the backlog for which decode is to blame. It holds prefill up while it is full, and
// is itself the cause if most of its places are held by answers, and not by prompts that are still
// in prefill. That factor is 0 up to one half, since even a small share of a long queue would grow
// the decode pool when it is prefill that lacks workers.
double DecodesShare(const PoolLoad& decode) {
  return decode.waiting_share * std::clamp(2 * Ratio(decode.batched, decode.running) - 1, 0.0, 1.0);
}

// The greatest utilization, in whole percent, at which nine prompts in ten meet the target.
double PrefillUtilization(double loaded_ranks, double prompt_ms, double target_ms) {
  for (auto percent = std::lround(100 * kMaxUtilization);
       percent > std::lround(100 * kMinUtilization); --percent) {
    const double use = static_cast<double>(percent) / 100;
    const double wait = MeanWait(std::max(loaded_ranks / use, 1.0), use);
    if (kNinetiethPercentile * prompt_ms * (1 + wait) <= target_ms) return use;
  }
  return kMinUtilization;
}

}  // namespace

double SecondsPerToken(const PoolLoad& decode) {
  return Ratio(decode.batched, decode.sampled_per_second);
}

double PrefillRanksNeeded(const PoolLoad& prefill, const PoolLoad& decode, const Targets& targets,
                          double catch_up_seconds) {
  // Without the bound, a long prompt that has not ended would seem endless.
  const double prompt_seconds =
      std::min(Ratio(prefill.loaded_ranks, prefill.sampled_per_second), catch_up_seconds);
  const double use =
      PrefillUtilization(prefill.loaded_ranks, prompt_seconds * 1000, targets.ttft_ms);
  const double backlog = Backlog(prefill) * (1 - DecodesShare(decode));
  return prefill.loaded_ranks / use + backlog * prompt_seconds / catch_up_seconds;
}

double DecodeRanksNeeded(const PoolLoad& prefill, const PoolLoad& decode, const DecodeRank& rank,
                         const Targets& targets) {
  if (decode.batched <= 0 || decode.loaded_ranks <= 0) return 0;
  double batch = rank.max_batch;
  if (decode.kv_pages_used > 0) {
    batch = std::min(batch, rank.kv_pages * decode.running / decode.kv_pages_used);
  }
  if (const double seconds = SecondsPerToken(decode); seconds > 0) {
    // A step's time grows more slowly than its batch. So this estimate errs towards the present
    // size, and the pool converges without overshooting.
    const double allowed = kMaxUtilization * targets.tpot_ms / 1000;
    const double reachable =
        std::max(allowed, kNearBest * rank.unbatched_tpot_seconds) / kMaxUtilization;
    batch = std::min(batch, decode.batched / decode.loaded_ranks * reachable / seconds);
  }
  const double answers = decode.batched + Backlog(prefill) * DecodesShare(decode);
  return answers / std::max(kMaxUtilization * batch, 1.0);
}

int StabilizationWindow::Update(double seconds, int wanted) {
  while (!peaks_.empty() && peaks_.back().wanted <= wanted) peaks_.pop_back();
  peaks_.push_back({seconds, wanted});
  while (peaks_.front().seconds < seconds - window_seconds_) peaks_.pop_front();
  return peaks_.front().wanted;
}

}  // namespace tandem::scheduler
