#include "tools/planner/plan.h"

#include <bit>
#include <vector>

namespace tandem::planner {
namespace {

// At this many requests per second, rounding up to whole units no longer matters.
constexpr double kLargeScale = 1e9;

// Returns the unit sizes to try, smallest first.
std::vector<int> UnitSizes(const Setup& setup, const std::optional<int>& given) {
  if (given) return {*given};
  const ModelShape& model = setup.model;
  const int node = setup.hardware.ranks_per_node;
  const int max = model.moe_layers > 0 ? model.experts + setup.redundant_experts : model.heads;
  std::vector<int> sizes;
  for (int ranks = 1; ranks <= std::min(max, kMaxRanks); ++ranks) {
    const bool round =
        ranks % node == 0 || node % ranks == 0 || std::has_single_bit(static_cast<unsigned>(ranks));
    if (round && CheckRanks(setup, ranks).ok()) sizes.push_back(ranks);
  }
  return sizes;
}

std::string_view PoolName(const Unit& unit) { return unit.prefill ? "prefill" : "decode"; }

std::string Size(const Unit& unit) {
  return fmt::format("{} rank{} in a unit", unit.ranks, unit.ranks == 1 ? "" : "s");
}

// Keeps the best pool seen so far; of two that are about equally good, it keeps the earlier one. It
// also keeps the nearest misses, for the error message.
class Search {
 public:
  void operator()(const Pool& pool) {
    if (!best_ || pool.devices() * kMinGain < best_->devices() ||
        (pool.devices() <= best_->devices() && pool.capacity() > best_->capacity() * kMinGain)) {
      best_ = pool;
    }
  }
  void operator()(const TooSlow& miss) {
    if (!too_slow_ || miss.latency < too_slow_->latency) too_slow_ = miss;
  }
  void operator()(const OutOfMemory& miss) {
    const auto need = [](const OutOfMemory& of) {
      return of.memory.weights + of.memory.buffers + of.kv_needed;
    };
    if (!out_of_memory_ || need(miss) < need(*out_of_memory_)) out_of_memory_ = miss;
  }

  bool found() const { return best_.has_value(); }

  absl::StatusOr<Pool> Result(const Workload& load, const Goals& goals) const {
    if (best_) return *best_;
    if (too_slow_) return OutOfReach(*too_slow_, goals);
    const auto& [unit, memory, kv_needed] = *out_of_memory_;
    const Hardware& hardware = unit.setup->hardware;
    if (goals.kv_memory && *goals.kv_memory < kv_needed) {
      return ResourceExhausted(
          "{} does not fit: it needs {:.4g} GB of KV, and --kv-memory is {:.4g} GB", PoolName(unit),
          kv_needed / 1e9, *goals.kv_memory / 1e9);
    }
    return ResourceExhausted(
        "{} does not fit: at best, with {}, a rank needs {:.4g} GB for weights, {:.3g} GB for "
        "buffers and {:.3g} GB for KV (a request has up to {:.0f} tokens), and {} has {:.4g} GB to "
        "use",
        PoolName(unit), Size(unit), memory.weights / 1e9, memory.buffers / 1e9, kv_needed / 1e9,
        load.longest, hardware.name,
        hardware.memory_bytes * hardware.assume.usable_memory.value / 1e9);
  }

 private:
  std::optional<Pool> best_;
  std::optional<TooSlow> too_slow_;
  std::optional<OutOfMemory> out_of_memory_;
};

void TryUnit(const Unit& unit, const Workload& load, const Goals& goals, Search& search) {
  if (!unit.prefill) return std::visit(search, SizeDecode(unit, load, goals));
  for (int chunk = goals.chunk_tokens.value_or(128); chunk <= goals.chunk_tokens.value_or(16384);
       chunk *= 2) {
    std::visit(search, SizePrefill(unit, chunk, load, goals));
  }
}

absl::StatusOr<Pool> BestPool(const Setup& setup, bool prefill, const Workload& load,
                              const Goals& goals) {
  const int max_drafts = setup.model.mtp ? goals.draft_tokens.value_or(1) : 0;
  Search search;
  for (const int ranks : UnitSizes(setup, prefill ? goals.prefill_ranks : goals.decode_ranks)) {
    for (int draft_tokens = goals.draft_tokens ? max_drafts : 0; draft_tokens <= max_drafts;
         ++draft_tokens) {
      for (const bool overlap : {false, true}) {
        const Unit unit{&setup, prefill, ranks, overlap, draft_tokens};
        if (overlap == (unit.expert_parallel() && goals.overlap.value_or(overlap))) {
          TryUnit(unit, load, goals, search);
        }
      }
    }
    if (ranks == 1 && setup.model.moe_layers == 0 && search.found()) break;
  }
  return search.Result(load, goals);
}

absl::StatusOr<Plan> PlanWithDecodesDrafts(const Setup& setup, const Workload& load, Goals goals) {
  Plan plan{load};
  ASSIGN_OR_RETURN(plan.decode, BestPool(setup, /*prefill=*/false, load, goals));
  // Prefill must compute the MTP layer's KV if decode drafts.
  goals.draft_tokens = plan.decode.unit.draft_tokens;
  ASSIGN_OR_RETURN(plan.prefill, BestPool(setup, /*prefill=*/true, load, goals));
  goals.ttft.reset();
  ASSIGN_OR_RETURN(const Pool without_target, BestPool(setup, /*prefill=*/true, load, goals));
  if (plan.prefill.devices() > without_target.devices()) plan.prefill.bound = Bound::kLatencyTarget;
  return plan;
}

// Drafting speeds up decode but costs prefill one more layer, so a plan without it is tried too.
absl::StatusOr<Plan> PlanAtRate(const Setup& setup, const Workload& load, Goals goals) {
  absl::StatusOr<Plan> plan = PlanWithDecodesDrafts(setup, load, goals);
  if (goals.draft_tokens || !setup.model.mtp) return plan;
  goals.draft_tokens = 0;
  absl::StatusOr<Plan> plain = PlanWithDecodesDrafts(setup, load, goals);
  const auto devices = [](const Plan& of) { return of.prefill.devices() + of.decode.devices(); };
  if (plain.ok() && (!plan.ok() || devices(*plain) < devices(*plan))) return plain;
  return plan;
}

}  // namespace

absl::Status CheckRanks(const Setup& setup, int ranks) {
  const Hardware& hardware = setup.hardware;
  if (ranks > hardware.ranks_per_node && hardware.network_bandwidth == 0) {
    return InvalidArgument("{} has no network, and a node holds only {}", hardware.name,
                           hardware.ranks_per_node);
  }
  if (ranks > hardware.ranks_per_node && ranks % hardware.ranks_per_node != 0) {
    return InvalidArgument("that is not a whole number of nodes of {}", hardware.ranks_per_node);
  }
  if (setup.model.moe_layers == 0 && setup.model.heads % ranks != 0) {
    return InvalidArgument("a model without experts is cut by its {} heads", setup.model.heads);
  }
  return absl::OkStatus();
}

absl::Status OutOfReach(const TooSlow& miss, const Goals& goals) {
  const bool prefill = miss.unit.prefill;
  return FailedPrecondition(
      "{} cannot meet {} {:g}: at best, with {} and one request at a time, {} takes {:.4g} ms, "
      "bound by {}",
      PoolName(miss.unit), prefill ? "--ttft-target" : "--tpot-target",
      prefill ? *goals.ttft : *goals.tpot, Size(miss.unit), prefill ? "the first token" : "a token",
      miss.latency * 1000, BoundName(miss.bound));
}

absl::StatusOr<Plan> MakePlan(const Setup& setup, const Workload& load, const Goals& goals) {
  for (const auto& [flag, ranks] : {std::pair("--prefill-ranks", goals.prefill_ranks),
                                    std::pair("--decode-ranks", goals.decode_ranks)}) {
    if (!ranks) continue;
    RETURN_IF_ERROR(Annotate(CheckRanks(setup, *ranks), fmt::format("{} {}", flag, *ranks)));
  }
  if (load.rate) return PlanAtRate(setup, load, goals);

  Workload scaled = load;
  scaled.rate = kLargeScale;
  ASSIGN_OR_RETURN(const Plan large, PlanAtRate(setup, scaled, goals));
  scaled.rate = std::max(large.prefill.unit_capacity, large.decode.unit_capacity) *
                setup.hardware.assume.utilization.value;
  return PlanAtRate(setup, scaled, goals);
}

}  // namespace tandem::planner
