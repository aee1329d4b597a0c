#pragma once

#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/timeouts.h"
#include "scheduler/routing.h"
#include "server/lifecycle/kv_index.h"
#include "server/lifecycle/placement.h"
#include "server/lifecycle/pools.h"

namespace tandem::server {

// A decode worker's circuit breaker opens after this many attempts in a row have failed with it.
// Until Timeouts::circuit_breaker has passed, it then gets requests only if no other worker can.
inline constexpr int kCircuitBreakerFailures = 2;

struct Worker {
  cluster::Hello hello;
  bool draining = false;
  Time last_heard;
  int consecutive_failures = 0;
  Time last_failure;
  // The latest heartbeat, unchecked.
  cluster::Heartbeat heartbeat;
  int kv_pages_used = 0;
  // Empty unless the worker reports its pages rank by rank.
  std::vector<int> rank_kv_pages_used;
  double expert_imbalance = 1;
  // What this router has placed on each rank.
  std::vector<scheduler::RankLoad> ranks;

  int kv_pages_total() const { return hello.kv_pages_per_rank() * hello.ranks(); }
  // The longest sequence that it can hold, in tokens.
  int context() const;
  int requests() const;
};

// The workers of both pools, and what this router has placed on each. Not thread-safe.
class WorkerRegistry {
 public:
  // `context` is the longest sequence that the model and the router allow.
  WorkerRegistry(int vocab_size, int context, const Timeouts& timeouts = {})
      : vocab_size_(vocab_size), context_(context), circuit_breaker_(timeouts.circuit_breaker) {}

  // Returns FailedPrecondition, and names the difference, if the worker cannot work with the router
  // or with the other workers. Returns AlreadyExists if it has joined under another key.
  absl::Status Add(WorkerKey key, const cluster::Hello& hello, Time now);
  void Remove(WorkerKey key);

  // Null if the worker is not here.
  Worker* Find(WorkerKey key);
  std::optional<WorkerKey> FindById(std::string_view id) const;
  // In the order in which they joined.
  const std::map<WorkerKey, Worker>& workers() const { return workers_; }

  // The longest sequence that the model, the router and every worker that takes requests allow.
  int Context() const;

  // Whether some worker of `pool` takes requests that grow to `final_length` tokens.
  bool CanServe(cluster::Pool pool, int final_length) const;

  // Picks a rank for a sequence, and counts the sequence in that rank's load until Release.
  // CanServe must hold. It picks one of `suspects`, or a worker whose circuit breaker is open, only
  // if there is no other. For decode, `match` is empty.
  Placement Place(const Demand& demand, const PrefixMatch& match,
                  std::span<const WorkerKey> suspects, Time now);
  void Release(const Placement& placement);

  // These drive the circuit breaker of a decode worker, which must be here.
  void RecordFailure(WorkerKey key, Time now);
  void RecordSuccess(WorkerKey key) { workers_.at(key).consecutive_failures = 0; }

 private:
  absl::Status CheckCompatible(const cluster::Hello& hello) const;
  bool IsCircuitOpen(const Worker& worker, Time now) const;
  void DecayRecentTokens(double factor);
  Placement AddLoad(WorkerKey key, int rank, int length, int cached);

  int vocab_size_;
  int context_;
  Timeouts::Duration circuit_breaker_;
  std::map<WorkerKey, Worker> workers_;
  // Of all workers.
  int rank_count_ = 0;
  uint64_t placements_ = 0;
};

}  // namespace tandem::server
