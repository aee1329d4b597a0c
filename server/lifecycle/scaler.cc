#include "server/lifecycle/scaler.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "proto/work.h"

namespace tandem::server {
namespace {

// The time constant of the moving averages, and the time in which a backlog is to be worked off.
// Both are fractions of the stabilization window.
constexpr double kAveraging = 0.05;
constexpr double kCatchUp = 0.2;
// Up to this mean batch size, the time per token counts as that of a sequence running alone.
constexpr double kUnbatchedSize = 1.25;
// A pool that is exactly full may measure a little more.
constexpr double kSlack = 0.05;
constexpr double kMaxWorkers = 1e6;

}  // namespace

struct Scaler::Snapshot {
  Snapshot(const WorkerRegistry& registry, cluster::Pool pool) {
    for (const auto& [key, worker] : registry.workers()) {
      if (worker.hello.pool() != pool) continue;
      running += worker.heartbeat.running();
      waiting += worker.heartbeat.waiting();
      kv_pages_used += worker.kv_pages_used;
      if (worker.draining) continue;
      ++workers;
      ranks += worker.hello.ranks();
      max_sequences += static_cast<double>(worker.hello.max_batch()) * worker.hello.ranks();
      kv_pages += worker.kv_pages_total();
    }
  }

  double running = 0;
  double waiting = 0;
  double kv_pages_used = 0;
  // The rest counts only the workers that take requests.
  int workers = 0;
  double ranks = 0;
  double max_sequences = 0;
  double kv_pages = 0;
};

Scaler::Scaler(const scheduler::Targets& targets, double window_seconds)
    : targets_(targets),
      window_seconds_(window_seconds),
      pools_{Pool(window_seconds), Pool(window_seconds)} {}

void Scaler::Add(cluster::Pool pool, const cluster::Work& work) {
  cluster::Add(pools_[IndexOf(pool)].work, work);
}

void Scaler::Tick(const WorkerRegistry& registry, Time now) {
  const double seconds = InSeconds(now - std::exchange(last_tick_, now).value_or(now));
  const Snapshot prefills(registry, cluster::POOL_PREFILL);
  const Snapshot decodes(registry, cluster::POOL_DECODE);
  if (seconds <= 0 || prefills.workers == 0 || decodes.workers == 0) return;
  serving_seconds_ += seconds;
  auto& [prefill, decode] = pools_;
  Average(prefill, prefills, seconds);
  Average(decode, decodes, seconds);
  if (decode.load.sampled_per_second > 0 &&
      decode.load.batched <= kUnbatchedSize * decode.load.loaded_ranks) {
    unbatched_tpot_seconds_ = scheduler::SecondsPerToken(decode.load);
  }
  const scheduler::DecodeRank rank{decodes.max_sequences / decodes.ranks,
                                   decodes.kv_pages / decodes.ranks, unbatched_tpot_seconds_};
  Resize(prefill, prefills,
         PrefillRanksNeeded(prefill.load, decode.load, targets_, kCatchUp * window_seconds_));
  Resize(decode, decodes, DecodeRanksNeeded(prefill.load, decode.load, rank, targets_));
}

void Scaler::Average(Pool& pool, const Snapshot& snapshot, double seconds) const {
  const double weight = -std::expm1(-seconds / (kAveraging * window_seconds_));
  const auto average = [weight](double& mean, double value) {
    mean += weight * (value - mean);
    // Ratios of averages that have decayed this far would be mere rounding errors.
    if (mean < 1e-9) mean = 0;
  };
  const cluster::Work work = std::exchange(pool.work, {});
  average(pool.load.loaded_ranks, work.loaded_seconds() / seconds);
  average(pool.load.batched, work.sequence_seconds() / seconds);
  average(pool.load.sampled_per_second, work.sampled() / seconds);
  average(pool.load.running, snapshot.running);
  average(pool.load.waiting, snapshot.waiting);
  average(pool.load.waiting_share, snapshot.waiting > 0 ? 1 : 0);
  average(pool.load.kv_pages_used, snapshot.kv_pages_used);
}

void Scaler::Resize(Pool& pool, const Snapshot& snapshot, double ranks) const {
  pool.size.demand = ranks * snapshot.workers / snapshot.ranks;
  const double wanted = std::fmin(std::ceil(pool.size.demand - kSlack), kMaxWorkers);
  // A router that has just started has not seen the peak that the pool was sized for.
  const int minimum = serving_seconds_ < window_seconds_ ? snapshot.workers : 1;
  pool.size.desired =
      std::max(minimum, pool.stabilizer.Update(serving_seconds_, static_cast<int>(wanted)));
}

}  // namespace tandem::server
