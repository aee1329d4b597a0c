// A decode unit on simulated time. Its admission, batches, preemption and policies are a worker's
// own. The steps' durations come from the cost model, and drafts are accepted by chance. It has no
// prefix cache, so each sequence has its own pages.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <random>
#include <vector>

#include "scheduler/decode.h"
#include "scheduler/overlap_policy.h"
#include "scheduler/speculation.h"
#include "tools/planner/simulation/events.h"
#include "tools/planner/simulation/expert_loads.h"
#include "tools/planner/simulation/rank_report.h"

namespace tandem::planner {

// What a decode unit tells its router. The listener must not call the unit back.
class DecodeListener {
 public:
  virtual ~DecodeListener() = default;
  virtual void OnReserved(uint64_t attempt) = 0;
  // The attempt has ended after that many tokens from decode, and its pages are free.
  virtual void OnDecodeEnded(uint64_t attempt, int tokens, bool preempted) = 0;
};

class SimulatedDecode {
 public:
  struct Sequence {
    uint64_t attempt = 0;
    int rank = 0;
    // The tokens whose KV comes from prefill, and how many of them earlier attempts generated.
    int length = 0;
    int resumed = 0;
    // The tokens that decode is to add, at least 1. The whole must fit a rank's pages.
    int tokens = 0;
    bool has_first_token = false;
    bool has_kv = false;
  };

  // Sums over steps.
  struct Totals : StepTotals {
    double tokens = 0;
    // Each step's time, times its sequences.
    double sequence_seconds = 0;
  };

  // All arguments must outlive the unit.
  SimulatedDecode(const PoolLayout& layout, const Conditions& conditions, EventQueue& events,
                  DecodeListener& listener);

  void Add(const Sequence& sequence);
  // These three ignore an attempt that the unit does not hold.
  void OnFirstToken(uint64_t attempt);
  void OnKvArrived(uint64_t attempt);
  void Cancel(uint64_t attempt);

  RankReport ReportOf(int rank) const;
  const Totals& totals() const { return totals_; }
  void ResetTotals() { totals_ = {}; }

 private:
  struct Running : Sequence {
    int NextLength() const { return length + std::min(generated + 1 + drafts, tokens); }

    int generated = 0;
    int pages = 0;
    // The draft tokens that its next step verifies.
    int drafts = 0;
    bool in_step = false;
  };
  struct Rank {
    // Both are in order of priority.
    std::deque<Sequence> waiting;
    std::vector<Running> running;
    int used_pages = 0;
    // True if a sequence was preempted, and none has ended since.
    bool preempted = false;
    scheduler::SpeculationPolicy speculation;
    // Whether the running step drafts for the next.
    bool drafting = false;
    // The prompts' tokens whose KV has arrived since the last step began.
    double received = 0;
  };

  void Wake();
  std::span<const scheduler::RunningRequest> Summaries(const Rank& rank);
  void Admit(Rank& rank);
  StepWork Schedule(Rank& rank);
  bool BeginStep();
  void EndStep(Rank& rank, double seconds, bool is_trial);
  Running* Find(uint64_t attempt);

  const PoolLayout& layout_;
  EventQueue& events_;
  DecodeListener& listener_;
  ExpertLoads experts_;
  scheduler::OverlapPolicy overlap_;
  std::minstd_rand random_;
  std::vector<Rank> ranks_;
  absl::flat_hash_map<uint64_t, int> rank_of_;
  // Whether a step is running, or about to be planned.
  bool awake_ = false;
  Totals totals_;
  // Scratch space.
  std::vector<scheduler::RunningRequest> summaries_;
  scheduler::DecodeBatch batch_;
  UnitWork work_;
};

}  // namespace tandem::planner
