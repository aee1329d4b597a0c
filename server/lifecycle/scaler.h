#pragma once

#include <array>
#include <optional>

#include "scheduler/pool_size.h"
#include "server/lifecycle/worker_registry.h"

namespace tandem::server {

// Averages what the workers report, and says how many each pool should have. The workers report
// their work for all routers, so each router comes to the same answer. Not thread-safe.
class Scaler {
 public:
  struct Size {
    // The workers that the present load calls for, neither rounded nor stabilized.
    double demand = 0;
    int desired = 1;
  };

  // A pool shrinks only once it has needed less for `window_seconds`.
  Scaler(const scheduler::Targets& targets, double window_seconds);

  // Adds what a worker has done since its last heartbeat.
  void Add(cluster::Pool pool, const cluster::Work& work);
  // Call this several times a second.
  void Tick(const WorkerRegistry& registry, Time now);

  const Size& size(cluster::Pool pool) const { return pools_[IndexOf(pool)].size; }

 private:
  struct Pool {
    explicit Pool(double window_seconds) : stabilizer(window_seconds) {}

    // The work since the last tick.
    cluster::Work work;
    scheduler::PoolLoad load;
    scheduler::StabilizationWindow stabilizer;
    Size size;
  };
  // Sums over a pool's workers at one moment.
  struct Snapshot;

  void Average(Pool& pool, const Snapshot& snapshot, double seconds) const;
  void Resize(Pool& pool, const Snapshot& snapshot, double ranks) const;

  scheduler::Targets targets_;
  double window_seconds_;
  std::array<Pool, 2> pools_;
  std::optional<Time> last_tick_;
  // This clock runs only while both pools have a worker, since an outage says nothing of the
  // demand.
  double serving_seconds_ = 0;
  double unbatched_tpot_seconds_ = 0;
};

}  // namespace tandem::server
