#include "tools/planner/rehearsal.h"

#include <cmath>
#include <limits>
#include <random>

#include "tools/planner/plan.h"
#include "tools/planner/simulation/saturation.h"

namespace tandem::planner {
namespace {

// A worker's defaults.
constexpr int kDefaultChunkTokens = 512;
constexpr int kDefaultMaxBatch = 64;

constexpr double kDefaultBusy = 0.7;
constexpr int kDecodeSaturationSteps = 400;
// Beyond this, the clock would lose the resolution for a step.
constexpr double kMaxSimulatedSeconds = 1e9;
constexpr double kMaxRehearsedRequests = 1e7;
// Long prompts lie at least this many times their own time apart, so they add at most 4% to the
// load of a unit.
constexpr double kLongPromptSpacing = 25;
constexpr double kMaxLongPrompts = 32;

absl::StatusOr<PoolLayout> LayoutOf(const Setup& setup, bool prefill, const Options& options) {
  const Goals& goals = options.goals;
  const int ranks = (prefill ? goals.prefill_ranks : goals.decode_ranks).value_or(1);
  const char* pool = prefill ? "prefill" : "decode";
  if (ranks > 1 && setup.model.moe_layers == 0) {
    return InvalidArgument(
        "--{0}-ranks {1}: a model without experts runs on single ranks; give "
        "--{0} {1} for that many workers",
        pool, ranks);
  }
  RETURN_IF_ERROR(Annotate(CheckRanks(setup, ranks), fmt::format("--{}-ranks {}", pool, ranks)));
  const int drafts = setup.model.mtp ? goals.draft_tokens.value_or(1) : 0;
  PoolLayout layout{
      .unit = {&setup, prefill, ranks, ranks > 1 && goals.overlap.value_or(true), drafts},
      .units = prefill ? options.rehearsal.prefill_units : options.rehearsal.decode_units,
      .batch = prefill ? goals.chunk_tokens.value_or(kDefaultChunkTokens)
                       : goals.max_batch.value_or(kDefaultMaxBatch),
      .auto_overlap = !goals.overlap,
      .auto_drafts = !goals.draft_tokens && drafts > 0};
  const Memory memory = layout.unit.MemoryFor(layout.batch * (prefill ? 1 : 1 + drafts));
  const double page_bytes = layout.unit.KvBytes() * kPageTokens;
  const double needed = goals.kv_memory.value_or(page_bytes);
  if (memory.kv < needed) {
    return ResourceExhausted(
        "{} does not fit: a rank needs {:.4g} GB for weights, {:.3g} GB for buffers and {:.3g} GB "
        "for KV, and {} has {:.4g} GB to use; give more --{}-ranks, or a smaller {}",
        pool, memory.weights / 1e9, memory.buffers / 1e9, needed / 1e9, setup.hardware.name,
        (memory.weights + memory.buffers + memory.kv) / 1e9, pool,
        goals.kv_memory ? "--kv-memory" : (prefill ? "--chunk-tokens" : "--max-batch"));
  }
  layout.kv_pages = PagesIn(goals.kv_memory.value_or(memory.kv), layout.unit);
  return layout;
}

// As the router finds it: no longer than the model's, and than a rank of either pool can hold.
int ContextOf(const Deployment& deployment, const Options& options) {
  const int positions = deployment.prefill.unit.setup->model.max_positions;
  return std::min({positions > 0 ? positions : std::numeric_limits<int>::max(),
                   options.rehearsal.max_context.value_or(std::numeric_limits<int>::max()),
                   deployment.prefill.kv_pages * kPageTokens,
                   deployment.decode.kv_pages * kPageTokens});
}

absl::StatusOr<double> SpeedUp(const Rehearsal& rehearsal, const Options& options) {
  if (options.rehearsal.time_scale) return 1 / *options.rehearsal.time_scale;
  const std::optional<double> rate = RateOf(rehearsal.load);
  if (!rate) {
    return InvalidArgument(
        "{}: all its requests come at once, so it has no rate to change; give --time-scale 1",
        options.replay);
  }
  const double saturation =
      std::min(rehearsal.prefill_saturation,
               rehearsal.decode_saturation.value_or(rehearsal.prefill_saturation));
  return options.rate.value_or(options.rehearsal.busy.value_or(kDefaultBusy) * saturation) / *rate;
}

// Runs the load again, with long prompts that share nothing. Each comes at a random time within its
// own part of the run.
absl::StatusOr<LongPromptTrial> TryLongPrompts(const Rehearsal& rehearsal, int tokens) {
  const Deployment& deployment = rehearsal.deployment;
  LongPromptTrial trial{.tokens = std::min(tokens, rehearsal.context - 1)};
  const TimedRequest prompt{.input = trial.tokens, .output = 1};
  ASSIGN_OR_RETURN(const ClusterRun alone, SimulateCluster(deployment, {prompt}));
  trial.seconds_alone = alone.outcomes[0].ttft();

  const Load& usual = rehearsal.load;
  const double duration = usual.back().time;
  const double room = deployment.prefill.units * duration / trial.seconds_alone;
  const int count = static_cast<int>(std::clamp(room / kLongPromptSpacing, 1.0, kMaxLongPrompts));
  std::mt19937_64 random(deployment.conditions.seed);
  Load load;
  // For each request of `load`, its index in the usual load, or -1 for a long prompt.
  std::vector<int> origins;
  int next = 0;
  const auto copy_until = [&](double time) {
    for (; next < std::ssize(usual) && usual[next].time < time; ++next) {
      load.push_back(usual[next]);
      origins.push_back(next);
    }
  };
  for (int i = 0; i < count; ++i) {
    const double time = duration * (i + std::uniform_real_distribution(0.25, 0.75)(random)) / count;
    copy_until(time);
    load.emplace_back(prompt).time = time;
    origins.push_back(-1);
  }
  copy_until(std::numeric_limits<double>::infinity());

  ASSIGN_OR_RETURN(const ClusterRun run, SimulateCluster(deployment, load));
  std::vector<double> long_until(deployment.prefill.units);
  for (size_t i = 0; i < load.size(); ++i) {
    const RequestOutcome& outcome = run.outcomes[i];
    double& until = long_until[outcome.unit];
    if (origins[i] < 0) {
      trial.seconds.push_back(outcome.ttft());
      until = std::max(until, outcome.first_token);
    } else if (load[i].input <= kShortPromptTokens && outcome.arrived < until) {
      trial.beside.push_back(outcome.ttft());
      trial.usual.push_back(rehearsal.run.outcomes[origins[i]].ttft());
    }
  }
  return trial;
}

}  // namespace

absl::StatusOr<Rehearsal> Rehearse(const Setup& setup, const Load& trace, const Options& options) {
  Rehearsal rehearsal{.deployment = {.conditions = options.conditions}, .load = trace};
  Deployment& deployment = rehearsal.deployment;
  ASSIGN_OR_RETURN(deployment.prefill, LayoutOf(setup, /*prefill=*/true, options));
  ASSIGN_OR_RETURN(deployment.decode, LayoutOf(setup, /*prefill=*/false, options));

  Load& load = rehearsal.load;
  rehearsal.context = ContextOf(deployment, options);
  rehearsal.dropped = static_cast<int>(std::erase_if(load, [&](const TimedRequest& request) {
    return request.input + request.output > rehearsal.context;
  }));
  if (load.empty()) {
    return InvalidArgument(
        "{}: every request is past the context of {} tokens, which the model, --max-context and a "
        "rank's KV memory limit",
        options.replay, rehearsal.context);
  }
  const double requests = static_cast<double>(load.size()) * options.rehearsal.repeat;
  if (requests > kMaxRehearsedRequests) {
    return InvalidArgument("that makes {:.0f} requests, and at most {:.0f} can be rehearsed",
                           requests, kMaxRehearsedRequests);
  }

  ASSIGN_OR_RETURN(const Throughput prefill, SaturatePrefill(deployment, load));
  rehearsal.prefill_saturation = prefill.requests_per_second;
  if (const PoolLayout& decode = deployment.decode; NeedsDecode(load)) {
    rehearsal.decode_saturation =
        RunDecodeSteadily(decode, options.conditions, load, decode.batch * decode.unit.dp_size(),
                          kDecodeSaturationSteps)
            .requests_per_second;
  }
  ASSIGN_OR_RETURN(rehearsal.speed_up, SpeedUp(rehearsal, options));
  load = Stretched(Repeated(load, static_cast<size_t>(requests)), 1 / rehearsal.speed_up);
  if (!(load.back().time <= kMaxSimulatedSeconds)) {
    return InvalidArgument(
        "{}: at this rate it lasts {:.3g} s, and at most {:g} can be simulated; its timestamps "
        "must be in milliseconds",
        options.replay, load.back().time, kMaxSimulatedSeconds);
  }
  ASSIGN_OR_RETURN(rehearsal.run, SimulateCluster(deployment, load));
  if (const int tokens = options.rehearsal.long_tokens.value_or(kLongPromptTokens); tokens > 0) {
    ASSIGN_OR_RETURN(rehearsal.trial, TryLongPrompts(rehearsal, tokens));
  }
  return rehearsal;
}

}  // namespace tandem::planner
