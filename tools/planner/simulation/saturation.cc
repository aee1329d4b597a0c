#include "tools/planner/simulation/saturation.h"

#include <cmath>

#include "scheduler/routing.h"
#include "tools/planner/simulation/decode_unit.h"

namespace tandem::planner {
namespace {

// Each prefill rank gets open requests for this many full steps, and at least this many requests.
constexpr double kStepsOfWork = 4;
constexpr double kMaxClientsPerRank = 256;
// The open requests are replaced at least this many times.
constexpr size_t kRoundsOfClients = 5;

// The clients of one decode unit, for which prefill takes no time.
class SteadyDecode final : public DecodeListener {
 public:
  SteadyDecode(const PoolLayout& layout, const Conditions& conditions, const Load& load,
               int sequences)
      : layout_(layout),
        load_(load),
        unit_(layout, conditions, events_, *this),
        random_(conditions.seed),
        ranks_(layout.unit.dp_size()),
        routing_{.ranks = ranks_, .max_batch = layout.batch},
        full_(sequences >= layout.batch * layout.unit.dp_size()) {
    std::vector<double> tokens, decodes;
    for (const TimedRequest& request : load) {
      tokens.push_back(request.output - 1);
      decodes.push_back(request.output > 1 ? 1 : 0);
    }
    // A long answer is more likely to be in progress, in proportion to its length.
    std::discrete_distribution<size_t> in_progress(tokens.begin(), tokens.end());
    arriving_ = {decodes.begin(), decodes.end()};
    for (int i = 0; i < sequences; ++i) {
      const TimedRequest& request = load[in_progress(random_)];
      const int done = std::uniform_int_distribution(0, request.output - 2)(random_);
      Add({.rank = i % layout.unit.dp_size(),
           .length = request.input + done,
           .tokens = request.output - 1 - done});
    }
  }

  // Runs that many more steps, and returns their sums.
  SimulatedDecode::Totals Run(int steps) {
    unit_.ResetTotals();
    while (unit_.totals().steps < steps) {
      TANDEM_CHECK(events_.RunNext());
      for (const SimulatedDecode::Sequence& next : std::exchange(next_, {})) Add(next);
    }
    return unit_.totals();
  }

  void OnReserved(uint64_t /*attempt*/) override {}

  void OnDecodeEnded(uint64_t attempt, int tokens, bool preempted) override {
    const SimulatedDecode::Sequence old = open_.extract(attempt).mapped();
    --ranks_[old.rank].requests;
    ranks_[old.rank].kv_tokens -= old.length;
    if (preempted) {
      next_.push_back(
          {0, old.rank, old.length + tokens, old.resumed + tokens, old.tokens - tokens});
    } else {
      const TimedRequest& request = load_[arriving_(random_)];
      next_.push_back({.rank = old.rank, .length = request.input, .tokens = request.output - 1});
    }
  }

 private:
  // In a full unit the router has no choice, so the sequence keeps the rank that it names.
  void Add(SimulatedDecode::Sequence sequence) {
    if (!full_) {
      for (scheduler::RankLoad& rank : ranks_) {
        rank.free_tokens = int64_t{layout_.kv_pages} * kPageTokens - rank.kv_tokens;
      }
      sequence.rank = scheduler::PickDecodeRank({&routing_, 1}, sequence.length).rank;
      routing_.longest = scheduler::LongestOfLate(routing_, sequence.length);
    }
    sequence.attempt = ++attempts_;
    sequence.has_first_token = sequence.has_kv = true;
    scheduler::RankLoad& rank = ranks_[sequence.rank];
    ++rank.requests;
    rank.kv_tokens += sequence.length;
    rank.last_placement = attempts_;
    open_[sequence.attempt] = sequence;
    unit_.Add(sequence);
  }

  const PoolLayout& layout_;
  const Load& load_;
  EventQueue events_;
  SimulatedDecode unit_;
  std::mt19937_64 random_;
  std::discrete_distribution<size_t> arriving_;
  std::vector<scheduler::RankLoad> ranks_;
  scheduler::UnitLoad routing_;
  const bool full_;
  uint64_t attempts_ = 0;
  absl::flat_hash_map<uint64_t, SimulatedDecode::Sequence> open_;
  // The sequences that replace those which have just ended.
  std::vector<SimulatedDecode::Sequence> next_;
};

}  // namespace

absl::StatusOr<Throughput> SaturatePrefill(const Deployment& deployment, const Load& load) {
  const PoolLayout& layout = deployment.prefill;
  const double per_rank = std::clamp(kStepsOfWork * layout.batch / WorkloadOf(load).computed(),
                                     kStepsOfWork, kMaxClientsPerRank);
  const auto clients = static_cast<size_t>(per_rank * layout.units * layout.unit.dp_size());
  // Whole copies of the load are sent, so that no part of it counts more than another.
  const size_t count = (kRoundsOfClients * clients + load.size() - 1) / load.size() * load.size();
  ASSIGN_OR_RETURN(const ClusterRun run,
                   SimulateCluster(deployment, Repeated(load, count),
                                   {static_cast<int>(clients), /*prefill_only=*/true}));
  // The steps that empty the pool count too, since long prompts pile up among the open ones.
  return Throughput{static_cast<double>(count) * layout.units / run.prefill_seconds, run.prefill};
}

Throughput RunDecodeSteadily(const PoolLayout& layout, const Conditions& conditions,
                             const Load& load, int sequences, int steps) {
  SteadyDecode decode(layout, conditions, load, sequences);
  // The first steps take in all sequences' KV at once, and the workers' policies know nothing yet.
  decode.Run(std::max(steps / 4, 1));
  const SimulatedDecode::Totals totals = decode.Run(steps);
  double tokens = 0;
  for (const TimedRequest& request : load) tokens += request.output - 1;
  const double requests = totals.tokens / tokens * static_cast<double>(load.size());
  return {layout.units * requests / totals.sums.step.total, totals,
          totals.sequence_seconds / totals.tokens};
}

}  // namespace tandem::planner
