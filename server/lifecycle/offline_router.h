#pragma once

#include <span>
#include <utility>

#include "server/lifecycle/worker_registry.h"

namespace tandem::server {

// Cache-aware routing without requests or threads, for benchmarks and trace replays. It drives a
// WorkerRegistry and a KvIndex in the order in which Cluster does. Not thread-safe.
class OfflineRouter {
 public:
  OfflineRouter(int vocab_size, int context) : workers_(vocab_size, context) {}

  absl::Status Add(WorkerKey key, const cluster::Hello& hello, Time now) {
    RETURN_IF_ERROR(workers_.Add(key, hello, now));
    index_.AddWorker(key, hello);
    return absl::OkStatus();
  }

  void Remove(WorkerKey key) {
    workers_.Remove(key);
    index_.RemoveWorker(key);
  }

  void OnKvEvents(WorkerKey key, const cluster::KvEvents& events) {
    index_.ApplyEvents(key, events);
  }

  void OnHeartbeat(WorkerKey key, const cluster::Heartbeat& heartbeat) {
    workers_.Find(key)->load.OnHeartbeat(heartbeat);
  }

  // Places a sequence on a rank of the demand's pool.
  Placement Place(Demand demand, std::span<const WorkerKey> suspects, Time now) {
    const Placement placement = workers_.Place(demand, index_.Match(demand.tags), suspects, now);
    if (demand.pool == cluster::POOL_PREFILL) index_.AddInFlight(placement, std::move(demand));
    return placement;
  }

  void Release(const Placement& placement) {
    workers_.Release(placement);
    index_.RemoveInFlight(placement.id);
  }

 private:
  WorkerRegistry workers_;
  KvIndex index_;
};

}  // namespace tandem::server
