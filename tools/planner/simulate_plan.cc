#include "tools/planner/simulate_plan.h"

#include <cmath>

#include "tools/planner/simulation/saturation.h"

namespace tandem::planner {
namespace {

// Of a larger prefill pool, this many replicas are simulated, with their share of the rate.
constexpr int kMaxSimulatedReplicas = 64;
// A decode run has about this many steps of one sequence.
constexpr int kDecodeRunWork = 400'000;
constexpr int kMinChunkTokens = 128;
// How often the search is repeated for a pool that the simulation has made larger.
constexpr int kMaxNewSearches = 4;
// A pool that misses its target at this share of its capacity cannot meet it.
constexpr double kNearlyIdle = 0.02;

class PlanSimulator {
 public:
  PlanSimulator(const Plan& plan, const Load& load, const Goals& goals,
                const Conditions& conditions)
      : means_(plan.load),
        load_(load),
        mean_request_{{.input = static_cast<int>(std::round(means_.input)),
                       .output = std::max(static_cast<int>(std::round(means_.output)), 2),
                       .given_hits = static_cast<int>(means_.cached / kPageTokens) * kPageTokens}},
        goals_(goals),
        conditions_(conditions) {}

  // Sets all of a pool that does not depend on the rate.
  absl::StatusOr<Pool> Saturate(Pool pool) const {
    RETURN_IF_ERROR(pool.unit.prefill ? SaturatePrefillUnit(pool) : SaturateDecodeUnit(pool));
    return pool;
  }

  // Sets the rest.
  absl::StatusOr<Pool> Size(Pool pool, double rate) const {
    if (pool.unit.prefill) return SizePrefillPool(pool, rate);
    SizeDecodePool(pool, rate);
    return pool;
  }

 private:
  absl::Status SaturatePrefillUnit(Pool& pool) const {
    ASSIGN_OR_RETURN(const Throughput full, SaturatePrefill(PrefillOnly(pool, 1), load_));
    SetFullStep(pool, full);
    ASSIGN_OR_RETURN(const ClusterRun alone,
                     SimulateCluster(PrefillOnly(pool, 1), mean_request_, {.prefill_only = true}));
    pool.latency_alone = alone.outcomes[0].ttft();
    return absl::OkStatus();
  }

  absl::Status SaturateDecodeUnit(Pool& pool) const {
    if (!NeedsDecode(load_)) return absl::OkStatus();
    const auto run_full = [&](int batch) {
      Pool trial = pool;
      trial.batch = batch;
      return RunDecode(trial, load_, batch * pool.unit.dp_size());
    };
    Throughput full = run_full(pool.batch);
    if (Misses(full.tpot, goals_.tpot)) {
      pool.bound = Bound::kLatencyTarget;
      pool.batch = LargestPassing(
          pool.batch - 1, [&](int batch) { return !Misses(run_full(batch).tpot, goals_.tpot); });
      full = run_full(pool.batch);
      if (Misses(full.tpot, goals_.tpot)) {
        return OutOfReach({pool.unit, full.tpot, full.steps.MeanStep().bound}, goals_);
      }
      pool.memory = RankMemory(pool.unit, pool.batch * (1 + pool.unit.draft_tokens), goals_);
    }
    SetFullStep(pool, full);
    pool.latency = full.tpot;
    pool.latency_alone = RunDecode(pool, mean_request_, 1).tpot;
    return absl::OkStatus();
  }

  // The batches grow until the pool finishes requests as fast as they arrive.
  void SizeDecodePool(Pool& pool, double rate) const {
    pool.units = UnitsFor(pool, rate);
    if (!NeedsDecode(load_)) return;
    int too_few = 0;
    int enough = pool.batch * pool.unit.dp_size();
    while (enough - too_few > 1 + enough / 32) {
      // The geometric mean finds a small number in few runs.
      const int middle = std::max(too_few + 1, static_cast<int>(std::sqrt(1.0 * too_few * enough)));
      const Throughput reached = RunDecode(pool, load_, middle);
      if (reached.requests_per_second * pool.units < rate) {
        too_few = middle;
      } else {
        enough = middle;
        pool.latency = reached.tpot;
      }
    }
  }

  // A prompt waits for the step that is running, so smaller steps may meet a target with fewer
  // devices, though they are less efficient.
  absl::StatusOr<Pool> SizePrefillPool(Pool pool, double rate) const {
    absl::StatusOr<Pool> best = AddUnitsUntilInTime(pool, rate);
    while (goals_.ttft && !goals_.chunk_tokens && pool.batch > kMinChunkTokens) {
      if (best.ok() && best->units == UnitsFor(*best, rate)) break;
      pool.batch /= 2;
      pool.memory = RankMemory(pool.unit, pool.batch, goals_);
      RETURN_IF_ERROR(SaturatePrefillUnit(pool));
      if (Misses(pool.latency_alone, goals_.ttft)) break;
      absl::StatusOr<Pool> smaller = AddUnitsUntilInTime(pool, rate);
      if (best.ok() && (!smaller.ok() || smaller->units >= best->units)) break;
      if (!smaller.ok()) continue;
      best = std::move(smaller);
      best->bound = Bound::kLatencyTarget;
    }
    return best;
  }

  PoolLayout LayoutOfPool(const Pool& pool) const {
    // The search has made sure that the longest request fits, but for the rounding to pages.
    return {.unit = pool.unit,
            .batch = pool.batch,
            .kv_pages =
                std::max(PagesIn(pool.memory.kv, pool.unit),
                         PagesFor(std::max(LongestRequest(load_), LongestRequest(mean_request_))))};
  }

  // The router wants a decode pool, though it gets no work.
  Deployment PrefillOnly(const Pool& pool, int units) const {
    Deployment deployment{LayoutOfPool(pool), LayoutOfPool(pool), conditions_};
    deployment.prefill.units = units;
    deployment.decode.unit = {pool.unit.setup};
    return deployment;
  }

  static void SetFullStep(Pool& pool, const Throughput& full) {
    pool.unit_capacity = full.requests_per_second;
    pool.step = full.steps.MeanStep();
    pool.slowest_rank_ratio = full.steps.imbalance();
    if (pool.bound != Bound::kKvMemory && pool.bound != Bound::kLatencyTarget) {
      pool.bound = pool.step.bound;
    }
  }

  Throughput RunDecode(const Pool& pool, const Load& load, int sequences) const {
    return RunDecodeSteadily(LayoutOfPool(pool), conditions_, load, sequences,
                             std::clamp(kDecodeRunWork / sequences, 8, 200));
  }

  absl::StatusOr<double> MeanTtft(const Pool& pool, double rate) const {
    const int most = std::max(kMaxSimulatedReplicas / pool.unit.dp_size(), 1);
    const double units = std::min<double>(pool.units, most);
    // A nearly idle pool gains nothing from still longer gaps.
    const double share =
        std::max(rate * units / pool.units, kNearlyIdle * kNearlyIdle * pool.unit_capacity);
    Load load = Stretched(load_, RateOf(load_).value_or(0) / share);
    if (!RateOf(load_)) {
      for (size_t i = 0; i < load.size(); ++i) load[i].time = static_cast<double>(i) / share;
    }
    ASSIGN_OR_RETURN(
        const ClusterRun run,
        SimulateCluster(PrefillOnly(pool, static_cast<int>(units)), load, {.prefill_only = true}));
    double sum = 0;
    for (const RequestOutcome& outcome : run.outcomes) sum += outcome.ttft();
    return sum / static_cast<double>(load.size());
  }

  // Doubles the units until the target is met, and then looks for the fewest, to within 3%.
  absl::StatusOr<Pool> AddUnitsUntilInTime(Pool pool, double rate) const {
    double too_few = UnitsFor(pool, rate) - 1;
    for (pool.units = too_few + 1;; pool.units *= 2) {
      ASSIGN_OR_RETURN(pool.latency, MeanTtft(pool, rate));
      if (!Misses(pool.latency, goals_.ttft)) break;
      if (rate < kNearlyIdle * pool.capacity()) {
        return OutOfReach({pool.unit, pool.latency, pool.step.bound}, goals_);
      }
      too_few = pool.units;
      pool.bound = Bound::kLatencyTarget;
    }
    while (pool.units - too_few > std::max(1.0, pool.units / 32)) {
      Pool fewer = pool;
      fewer.units = std::floor((too_few + pool.units) / 2);
      ASSIGN_OR_RETURN(fewer.latency, MeanTtft(fewer, rate));
      if (Misses(fewer.latency, goals_.ttft)) {
        too_few = fewer.units;
      } else {
        pool = fewer;
      }
    }
    return pool;
  }

  const Workload means_;
  const Load& load_;
  const Load mean_request_;
  const Goals& goals_;
  const Conditions& conditions_;
};

// The search picks units that are only just enough, so a few percent less capacity may cost a whole
// unit more. Then it is asked again with the rate raised by the shortfall, and may find that a
// slightly larger unit does.
Pool WithFewerDevices(const PlanSimulator& simulator, Pool searched, Pool simulated, Workload load,
                      Goals goals) {
  const double rate = *load.rate;
  goals.draft_tokens = searched.unit.draft_tokens;
  Pool best = simulated;
  for (int round = 0; round < kMaxNewSearches && simulated.units > searched.units; ++round) {
    load.rate =
        std::max(*load.rate, rate * searched.unit_capacity / simulated.unit_capacity) * kMinGain;
    const absl::StatusOr<Plan> plan = MakePlan(*searched.unit.setup, load, goals);
    if (!plan.ok()) break;
    const Pool& other = searched.unit.prefill ? plan->prefill : plan->decode;
    if (other.unit.ranks == searched.unit.ranks || other.devices() >= best.devices()) break;
    searched = other;
    absl::StatusOr<Pool> pool = simulator.Saturate(searched);
    if (pool.ok()) pool = simulator.Size(*pool, rate);
    if (!pool.ok()) break;
    simulated = *pool;
    if (simulated.devices() < best.devices()) best = simulated;
  }
  return best;
}

}  // namespace

absl::StatusOr<Plan> SimulatePlan(const Plan& searched, const Load& load, const Goals& goals,
                                  bool rate_given, const Conditions& conditions) {
  const PlanSimulator simulator(searched, load, goals, conditions);
  Plan plan{searched.load};
  ASSIGN_OR_RETURN(plan.prefill, simulator.Saturate(searched.prefill));
  ASSIGN_OR_RETURN(plan.decode, simulator.Saturate(searched.decode));
  if (!rate_given) {
    plan.load.rate = std::max(plan.prefill.unit_capacity, plan.decode.unit_capacity) *
                     plan.decode.unit.setup->hardware.assume.utilization.value;
  }
  for (Pool Plan::*pool : {&Plan::prefill, &Plan::decode}) {
    ASSIGN_OR_RETURN(const Pool sized, simulator.Size(plan.*pool, *plan.load.rate));
    plan.*pool = WithFewerDevices(simulator, searched.*pool, sized, plan.load, goals);
  }
  return plan;
}

}  // namespace tandem::planner
