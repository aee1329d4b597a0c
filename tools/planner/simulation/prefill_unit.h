// A prefill unit on simulated time. Its admission, page pools, prefix caches and step plans are a
// worker's own, and only the steps' durations come from the cost model.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "base/page_tags.h"
#include "engine/page_pool.h"
#include "scheduler/prefill_step.h"
#include "tools/planner/simulation/events.h"
#include "tools/planner/simulation/expert_loads.h"
#include "tools/planner/simulation/rank_report.h"

namespace tandem::planner {

// What a prefill unit tells its router. The listener must not call the unit back.
class PrefillListener {
 public:
  virtual ~PrefillListener() = default;
  virtual void OnComputing(uint64_t attempt) = 0;
  virtual void OnCacheChanged(int rank, std::span<const uint64_t> gained,
                              std::span<const uint64_t> lost) = 0;
  virtual void OnFirstToken(uint64_t attempt, int cached_tokens) = 0;
  // The KV has reached decode, or none was wanted, and the prompt's pages are free.
  virtual void OnPrefillDone(uint64_t attempt) = 0;
};

class SimulatedPrefill {
 public:
  struct Prompt {
    uint64_t attempt = 0;
    int rank = 0;
    // It must fit a rank's pages.
    int length = 0;
    // One for each full page, or none if the prompt shares nothing.
    std::vector<PageTag> tags;
    int given_hits = 0;
    // Whether SendKv will follow.
    bool sends_kv = false;
    // Whether an earlier attempt began its answer.
    bool resumed = false;
  };

  // All arguments must outlive the unit.
  SimulatedPrefill(const PoolLayout& layout, const Conditions& conditions, EventQueue& events,
                   PrefillListener& listener);

  void Add(Prompt prompt);
  // These two ignore an attempt that the unit does not hold.
  void SendKv(uint64_t attempt);
  void Cancel(uint64_t attempt);

  RankReport ReportOf(int rank) const;
  const StepTotals& totals() const { return totals_; }

 private:
  struct Request : Prompt {
    double arrived = 0;
    bool admitted = false;
    engine::PageLease lease;
    int hit_tokens = 0;
    int computed = 0;
    int cached_pages = 0;
    // The first round in which it could have had a chunk.
    int64_t due_round = 0;
    bool began = false;
    // Once decode has reserved pages: when the KV that had been computed by then has left.
    std::optional<double> backlog_sent;
  };
  struct Rank {
    explicit Rank(int pages) : pool(pages), tags(pages) {}

    engine::PagePool pool;
    // The tag of each cached page, and the changes that the router has yet to hear of.
    std::vector<uint64_t> tags;
    std::vector<uint64_t> gained, lost;
    // Oldest first.
    std::vector<Request*> requests;
    double link_free = 0;
  };
  // How far a step takes a prompt.
  struct Advance {
    uint64_t attempt = 0;
    int end = 0;
  };

  void Wake();
  void Admit(Rank& rank);
  bool TryAdmit(Rank& rank, Request& request);
  // Plans a step for the prompts that had arrived by `horizon`. Returns false if there is none.
  bool BeginStep(double horizon);
  UnitWork WorkOf(const scheduler::PrefillStep& step, std::span<Request* const> ready,
                  bool overlap) const;
  void EndStep(std::span<const Advance> advances);
  void EndIfSent(const Request& request);
  void PublishEvents();
  Request* Find(uint64_t attempt);

  const PoolLayout& layout_;
  EventQueue& events_;
  PrefillListener& listener_;
  ExpertLoads experts_;
  scheduler::PrefillUnit scheduling_;
  // The ranks outlive the leases below.
  std::deque<Rank> ranks_;
  std::vector<engine::PageLease> helper_leases_;
  // Oldest first.
  std::vector<std::unique_ptr<Request>> requests_;
  absl::flat_hash_map<uint64_t, Request*> by_attempt_;
  // Whether a step is running, or about to be planned.
  bool awake_ = false;
  int64_t round_ = 0;
  StepTotals totals_;
};

}  // namespace tandem::planner
