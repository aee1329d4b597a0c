#pragma once

#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/timeouts.h"
#include "scheduler/prefix_index.h"
#include "scheduler/routing.h"
#include "server/lifecycle/pools.h"
#include "server/lifecycle/types.h"
#include "tandem/cluster/worker.pb.h"

namespace tandem::server {

// A decode worker that prefill has failed to reach so often in a row is a last resort for a while.
inline constexpr int kMissesToShun = 2;

struct Worker {
  cluster::Hello hello;
  bool draining = false;
  Time last_heard;
  int misses = 0;
  Time last_miss;
  // The last one, as it came.
  cluster::Heartbeat heartbeat;
  int kv_pages_used = 0;
  // Empty unless it reports them rank by rank.
  std::vector<int> rank_kv_pages_used;
  double expert_imbalance = 1;
  std::vector<scheduler::RankLoad> ranks;
  // What the prefix index calls each rank.
  std::vector<int> slots;

  int kv_pages_total() const { return hello.kv_pages_per_rank() * hello.ranks(); }
  // The longest sequence that it can hold.
  int context() const;
  int requests() const;
};

// What a sequence asks of a pool.
struct Demand {
  cluster::Pool pool;
  // Its tokens now, and the most that it grows to.
  int length = 0;
  int final_length = 0;
  // Only for prefill: from TagPages, and whether the last is a family's.
  std::vector<PageTag> tags;
  bool in_family = false;
};

Demand PrefillDemand(const cluster::Sequence& sequence, int final_length);

// Half of an attempt, on one rank.
struct Seat {
  WorkerKey worker{};
  int rank = 0;
  // What it adds to the rank's load.
  int tokens = 0;
  int64_t squared_tokens = 0;
  // Pages that the rank counts as holding, since it is about to.
  std::vector<PageTag> promised;
};

// The workers of both pools, and what this router has placed on each. Not thread-safe.
class Registry {
 public:
  // `context` is the limit before any worker's is known.
  Registry(int vocab_size, int context,
           Timeouts::Duration circuit_breaker = Timeouts().circuit_breaker)
      : vocab_size_(vocab_size), context_(context), circuit_breaker_(circuit_breaker) {}

  // FailedPrecondition, with the difference named, if the worker cannot work with the router or the
  // other workers. AlreadyExists if it is here under another key.
  absl::Status Add(WorkerKey key, const cluster::Hello& hello, Time now);
  void Remove(WorkerKey key);

  Worker* Find(WorkerKey key);
  std::optional<WorkerKey> FindById(std::string_view id) const;
  // In the order in which they joined.
  const std::map<WorkerKey, Worker>& workers() const { return workers_; }

  // The longest sequence that the model, the router and every worker that takes requests allow.
  int Context() const;

  // Whether a worker of `pool` takes requests that grow to `final_length` tokens.
  bool CanServe(cluster::Pool pool, int final_length) const;

  // Only if CanServe. Picks a rank for a sequence, and counts the sequence there until Release. It
  // picks one of `suspects`, or a shunned worker, only if it has no choice.
  Seat Take(Demand demand, std::span<const WorkerKey> suspects, Time now);
  void Release(const Seat& seat);

  // For a worker that is here. A miss is an attempt that failed with it as the decode worker.
  void CountMiss(WorkerKey key, Time now);
  void ClearMisses(WorkerKey key) { workers_.at(key).misses = 0; }
  void OnCacheNews(WorkerKey key, const cluster::CacheNews& news);

 private:
  absl::Status CheckCompatible(const cluster::Hello& hello) const;
  int TakeSlot();
  void Fade(double factor);
  Seat Occupy(WorkerKey key, int rank, Demand demand, int cached);

  int vocab_size_;
  int context_;
  Timeouts::Duration circuit_breaker_;
  std::map<WorkerKey, Worker> workers_;
  uint64_t turns_ = 0;
  scheduler::PrefixIndex index_;
  int slots_ = 0;
  std::vector<int> free_slots_;
};

}  // namespace tandem::server
