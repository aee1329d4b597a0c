#pragma once

#include <cstdint>
#include <vector>

#include "scheduler/routing.h"
#include "server/lifecycle/placement.h"

namespace tandem::server {

// A router's estimate of one worker's load. It knows its own placements exactly and at once. Each
// heartbeat corrects that by what only the worker knows: other routers' requests, the growth of
// answers, and the progress of prompts. Not thread-safe.
class WorkerLoad {
 public:
  WorkerLoad() = default;
  explicit WorkerLoad(const cluster::Hello& hello);

  void Add(const Placement& placement);
  void Release(const Placement& placement);
  // Any values are safe.
  void OnHeartbeat(const cluster::Heartbeat& heartbeat);

  // These leave out what depends on the request that is being placed. Unit also leaves out `ranks`.
  scheduler::RankLoad Rank(int rank) const;
  scheduler::UnitLoad Unit() const;
  // What this router has placed.
  int requests() const { return requests_; }
  int64_t work() const { return work_; }

  // These keep the routing policies' memories of past placements.
  void DecayRecentTokens(double factor);
  void AddRecentTokens(int rank, double tokens) { ranks_[rank].recent_tokens += tokens; }
  void set_longest(double tokens) { longest_ = tokens; }

 private:
  struct RankCounts {
    // Sums over this router's placements.
    int requests = 0;
    int64_t tokens = 0;
    int64_t work = 0;
    // What the last heartbeat had beyond those.
    int other_requests = 0;
    int64_t other_tokens = 0;
    uint64_t last_placement = 0;
    double recent_tokens = 0;
  };

  int64_t capacity_tokens_ = 0;
  int max_batch_ = 1;
  std::vector<RankCounts> ranks_;
  int requests_ = 0;
  int64_t work_ = 0;
  // The part of `work_` that is done, and the work that other routers' prompts still need.
  double work_done_ = 0;
  double other_work_ = 0;
  // Whether about every rank had a queue at the last heartbeat.
  bool queueing_ = false;
  double longest_ = 0;
};

}  // namespace tandem::server
