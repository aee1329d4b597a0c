#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>
#include <vector>

#include "scheduler/prefix_index.h"
#include "server/lifecycle/placement.h"

namespace tandem::server {

class KvIndex;

// The ranks that hold a prefix of one prompt. It is valid until its index changes.
struct PrefixMatch {
  const KvIndex* index = nullptr;
  // By rank id: how many of the prompt's tags the rank holds. Empty if the prompt has no tags.
  std::vector<int> pages;
};

// The router's view of the prefill pool's prefix caches. A rank holds the pages that its KV events
// have reported, and those of the prompts that are in flight there. The index can be large, so it
// is no part of the state machine and is not under its lock. Not thread-safe.
class KvIndex {
 public:
  struct Unit {
    WorkerKey key;
    bool has_prefix_cache;
    // The number by which the index knows each rank.
    std::vector<int> rank_ids;
  };

  // Sorted by key.
  std::span<const Unit> units() const { return units_; }

  // For a worker that the registry has accepted. Decode workers are ignored.
  void AddWorker(WorkerKey key, const cluster::Hello& hello);
  // Takes time in proportion to the whole index.
  void RemoveWorker(WorkerKey key);

  // Events of a worker or a rank that is not known are ignored.
  void ApplyEvents(WorkerKey key, const cluster::KvEvents& events);

  // Counts a prompt's pages as held by the rank that is about to compute them, so that a prompt
  // with the same prefix follows it there.
  void AddInFlight(const Placement& placement, Demand demand);
  void RemoveInFlight(PlacementId id);

  PrefixMatch Match(std::span<const PageTag> tags) const;
  // Whether a prompt in flight on the rank uses the page, and the rank's cache or another prompt
  // holds it too.
  bool IsShared(WorkerKey worker, int rank, PageTag tag) const;

  // The number of distinct pages.
  size_t size() const { return index_.size(); }

 private:
  struct InFlight {
    WorkerKey worker;
    int rank_id;
    std::vector<PageTag> tags;
  };

  // Null if the worker is not known.
  const Unit* Find(WorkerKey key) const;
  int NewRankId();

  scheduler::PrefixIndex index_;
  std::vector<Unit> units_;
  absl::flat_hash_map<PlacementId, InFlight> in_flight_;
  int rank_id_count_ = 0;
  std::vector<int> free_rank_ids_;
};

}  // namespace tandem::server
