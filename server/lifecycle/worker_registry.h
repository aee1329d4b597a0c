#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/timeouts.h"
#include "server/lifecycle/kv_index.h"
#include "server/lifecycle/model_pin.h"
#include "server/lifecycle/placement.h"
#include "server/lifecycle/pools.h"
#include "server/lifecycle/worker_load.h"

namespace tandem::server {

// A decode worker's circuit breaker opens after this many attempts in a row have failed with it.
// Until Timeouts::circuit_breaker has passed, it then gets requests only if no other worker can.
inline constexpr int kCircuitBreakerFailures = 2;

struct Worker {
  cluster::Hello hello;
  Incarnation incarnation{};
  bool draining = false;
  // While it drains: since when, and the last call that it may still be given.
  Time drain_began;
  AdmissionId serves_up_to = AdmissionId::kNone;
  Time last_heard;
  int consecutive_failures = 0;
  Time last_failure;
  // The latest heartbeat, unchecked.
  cluster::Heartbeat heartbeat;
  int kv_pages_used = 0;
  double expert_imbalance = 1;
  WorkerLoad load;

  // Whether it drains and will be given nothing more.
  bool released() const { return draining && serves_up_to == AdmissionId::kNone; }
  bool Takes(AdmissionId call) const { return !draining || call <= serves_up_to; }
  int kv_pages_total() const { return hello.kv_pages_per_rank() * hello.ranks(); }
  // The longest sequence that it can hold, in tokens.
  int context() const;
  int requests() const { return load.requests(); }
};

// The workers of both pools, and what this router has placed on each. Its times are
// those of the router's AwakeClock. Not thread-safe.
class WorkerRegistry {
 public:
  // `context` is the longest sequence that the model and the router allow.
  WorkerRegistry(int vocab_size, int context, const Timeouts& timeouts = {},
                 ModelIdentity identity = {})
      : vocab_size_(vocab_size),
        context_(context),
        timeouts_(timeouts),
        model_(std::move(identity)) {}

  // Returns FailedPrecondition, and names the difference, if the worker cannot work with the router
  // or has another model. Returns AlreadyExists if it has joined under another key.
  absl::Status Add(WorkerKey key, const cluster::Hello& hello, Time now);
  void Remove(WorkerKey key);

  // Null if the worker is not here.
  Worker* Find(WorkerKey key);
  std::optional<WorkerKey> FindById(std::string_view id) const;
  // In the order in which they joined.
  const std::map<WorkerKey, Worker>& workers() const { return workers_; }
  const ModelPin& model() const { return model_; }

  // The longest sequence that the model, the router and the largest worker of each pool allow. When
  // that worker drains or leaves, it still counts for Timeouts::large_worker, so a restart changes
  // nothing. A pool without a worker sets no limit.
  int Context() const;
  // Whether both pools have a part in Context.
  bool KnowsContext() const;
  // Keeps Context up to date. Call it several times a second.
  void Tick(Time now);

  // The longest sequence that some worker of `pool` would take from `call`, or 0 if none takes any.
  int LargestContext(cluster::Pool pool, AdmissionId call = AdmissionId::kFuture) const;

  // Picks a rank for a sequence, and counts the sequence in that rank's load until Release. The
  // demand must be within LargestContext. It picks a draining worker only if no other is large
  // enough, and one of `suspects` or one whose circuit breaker is open only if there is no other.
  // For decode, `match` is empty.
  Placement Place(const Demand& demand, const PrefixMatch& match,
                  std::span<const WorkerKey> suspects, Time now,
                  AdmissionId call = AdmissionId::kFuture);
  // Whether Place could give the sequence, with no wait, to a decode worker smaller than `current`.
  bool HasRoomOnSmallerWorker(const Demand& demand, WorkerKey current,
                              std::span<const WorkerKey> suspects, Time now) const;
  void Release(const Placement& placement);

  // These drive the circuit breaker of a decode worker, which must be here.
  void RecordFailure(WorkerKey key, Time now);
  void RecordSuccess(WorkerKey key) { workers_.at(key).consecutive_failures = 0; }

 private:
  // A pool's largest context of late, or 0, and when a worker last had it.
  struct Capacity {
    int context = 0;
    Time last_seen;
  };

  bool IsSuspect(WorkerKey key, const Worker& worker, std::span<const WorkerKey> suspects,
                 Time now) const;
  void ListCandidates(const Demand& demand, const PrefixMatch& match,
                      std::span<const WorkerKey> suspects, Time now, AdmissionId call);

  int vocab_size_;
  int context_;
  Timeouts timeouts_;
  ModelPin model_;
  // In the order of kPools.
  std::array<Capacity, 2> capacities_;
  std::map<WorkerKey, Worker> workers_;
  // Of all workers.
  int rank_count_ = 0;
  uint64_t placements_ = 0;
  // The workers that could take the sequence which Place is placing. They keep their memory.
  std::vector<WorkerKey> candidate_keys_;
  std::vector<scheduler::UnitLoad> candidates_;
  std::vector<scheduler::RankLoad> candidate_ranks_;
};

}  // namespace tandem::server
