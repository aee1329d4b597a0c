#include "cli/flags/plan_flags.h"

#include <algorithm>

#include "cli/flags/setter.h"
#include "cli/flags/values.h"
#include "tools/planner/hardware.h"

namespace tandem::cli {
namespace {

// Returns nothing for "auto".
absl::StatusOr<std::optional<bool>> ParseOverlap(std::string_view text) {
  ASSIGN_OR_RETURN(const std::string choice, ParseChoice(text, "auto|on|off"));
  return choice == "auto" ? std::nullopt : std::optional(choice == "on");
}

std::vector<Flag> PlanInputFlags() {
  return {
      {"model", kPlan | kRehearsal, "MODEL",
       "A config.json, its folder, or a Hugging Face name (as for up)",
       TANDEM_SET(model, ParsePath(text))},
      {"hardware", kPlan | kRehearsal, "NAME|FILE",
       "H800, H100, H200, GB200-NVL72, local, or a TOML file (local)",
       TANDEM_SET(plan.hardware, ParsePath(text))},
      {"threads", kPlan | kRehearsal, "N",
       "Threads to measure local hardware with (0: one for each core)",
       TANDEM_SET(plan.threads, ParseInteger(text, 0, 1024))},
      {"isa", kPlan | kRehearsal, "NAME",
       "Kernels to measure local hardware with: avx2 or avx512 (auto)",
       TANDEM_SET(plan.isa, ParseChoice(text, "auto|avx2|avx512|reference|sm80|sm90"))},
      {"device-hour-price", kPlan, "USD", "Hourly cost of one device (2 for an H800, else unknown)",
       TANDEM_SET(plan.device_hour_price, ParseNumber(text, 0, 1e6))},
      {"rate", kPlan, "R", "Requests per second (the trace's, or enough to fill a unit)",
       TANDEM_SET(plan.rate, ParseNumber(text, 1e-6, 1e6))},
      {"input-tokens", kPlan, "N", "Mean length of a prompt, with cached tokens (512)",
       TANDEM_SET(plan.input.mean, ParseNumber(text, 1, loadgen::kMaxTokens))},
      {"output-tokens", kPlan, "N", "Mean length of an answer (128)",
       TANDEM_SET(plan.output.mean, ParseNumber(text, 1, loadgen::kMaxTokens))},
      {"input-spread", kPlan, "F",
       "Standard deviation of the prompt length, divided by its mean (0)",
       TANDEM_SET(plan.input.spread, ParseNumber(text, 0, 10))},
      {"output-spread", kPlan, "F",
       "Standard deviation of the output length, divided by its mean (0)",
       TANDEM_SET(plan.output.spread, ParseNumber(text, 0, 10))},
      {"cache-hit-ratio", kPlan, "F",
       "Fraction of the prompt tokens that are cached (0, or the trace's)",
       TANDEM_SET(plan.cache_hit_ratio, ParseNumber(text, 0, 1))},
      {"replay", kPlan | kRehearsal, "FILE", "Take the requests from a trace in Mooncake's format",
       TANDEM_SET(plan.replay, ParsePath(text))},
      {"ttft-target", kPlan, "MS", "Limit on the mean time to first token (none)",
       TANDEM_SET(plan.goals.ttft, ParseNumber(text, 0.001, 1e9))},
      {"tpot-target", kPlan, "MS", "Limit on the mean time per output token (none)",
       TANDEM_SET(plan.goals.tpot, ParseNumber(text, 0.001, 1e9))},
  };
}

std::vector<Flag> PlanLayoutFlags() {
  return {
      {"prefill-ranks", kLayout, "R", "Ranks in a prefill unit (the best)",
       TANDEM_SET(plan.goals.prefill_ranks, ParseInteger(text, 1, planner::kMaxRanks))},
      {"decode-ranks", kLayout, "R", "Ranks in a decode unit (the best)",
       TANDEM_SET(plan.goals.decode_ranks, ParseInteger(text, 1, planner::kMaxRanks))},
      {"chunk-tokens", kLayout, "N", "Tokens in a prefill step (the best)",
       TANDEM_SET(plan.goals.chunk_tokens, ParseInteger(text, 1, 1 << 16))},
      {"max-batch", kLayout, "N", "Maximum sequences in a decode step (the best)",
       TANDEM_SET(plan.goals.max_batch, ParseInteger(text, 1, planner::kMaxBatch))},
      {"mtp", kLayout, "auto|N",
       "MTP draft tokens in a step; 0 is off (auto: 1, if that is better)",
       TANDEM_SET(plan.goals.draft_tokens, ParseDraftTokens(text))},
      {"overlap", kLayout, "auto|on|off", "Overlap two micro-batches (auto: if that is better)",
       TANDEM_SET(plan.goals.overlap, ParseOverlap(text))},
      {"redundant-experts", kLayout | kRehearsal, "N",
       "Extra copies of hot experts in each layer (0)",
       TANDEM_SET(plan.redundant_experts, ParseInteger(text, 0, 4096))},
      {"context-parallel", kLayout | kRehearsal, "auto|on|off",
       "Spread long prompts over a prefill unit's ranks (auto: where that pays)",
       TANDEM_SET(plan.context_parallel, ParseChoice(text, "auto|on|off"))},
      {"kv-memory", kLayout | kRehearsal, "SIZE",
       "Maximum KV cache size of a rank (all remaining memory)",
       TANDEM_SET(plan.goals.kv_memory, ParseSize(text))},
      {"weights", kLayout | kRehearsal, "FORMAT", "Plan for weights in bf16, fp8 or int8 (stored)",
       TANDEM_SET(plan.weights, ParseChoice(text, "stored|bf16|fp8|int8"))},
      {"kv-dtype", kLayout | kRehearsal, "fp8|bf16",
       "KV cache format (fp8 for MLA models, else bf16)",
       TANDEM_SET(plan.kv_dtype, ParseChoice(text, "auto|fp8|bf16"))},
      {"dispatch-dtype", kLayout | kRehearsal, "fp8|bf16",
       "Format of the all-to-all's dispatch (fp8 on GPUs, else bf16)",
       TANDEM_SET(plan.dispatch_dtype, ParseChoice(text, "auto|fp8|bf16"))},
  };
}

// A rehearsal runs the deployment that it is given, so its defaults are those of `up`.
std::vector<Flag> RehearsalFlags() {
  constexpr int kMaxRehearsedUnits = 1024;
  return {
      {"busy", kRehearsal, "F", "Rate, as a fraction of what saturates the busier pool (0.7)",
       TANDEM_SET(plan.rehearsal.busy, ParseNumber(text, 0.001, 2))},
      {"rate", kRehearsal, "R", "Requests per second, instead of --busy",
       TANDEM_SET(plan.rate, ParseNumber(text, 1e-6, 1e6))},
      {"time-scale", kRehearsal, "F", "Multiplies the trace's times, instead of --busy",
       TANDEM_SET(plan.rehearsal.time_scale, ParseNumber(text, 1e-6, 1e6))},
      {"repeat", kRehearsal, "N", "Play the trace N times, each with prefixes of its own (1)",
       TANDEM_SET(plan.rehearsal.repeat, ParseInteger(text, 1, 1000))},
      {"long-tokens", kRehearsal, "N", "Length of the added long prompts; 0 adds none (131072)",
       TANDEM_SET(plan.rehearsal.long_tokens, ParseInteger(text, 0, loadgen::kMaxTokens))},
      {"seed", kRehearsal, "N", "Seed of the experts' loads, drafts and long prompts' times (0)",
       TANDEM_SET(plan.conditions.seed, ParseInteger(text, 0, INT64_MAX))},
      {"max-context", kRehearsal, "N", "Drop requests with more tokens (the model's limit)",
       TANDEM_SET(plan.rehearsal.max_context, ParseInteger(text, 2, INT32_MAX))},
      {"prefill", kRehearsal, "N", "Number of prefill units (1)",
       TANDEM_SET(plan.rehearsal.prefill_units, ParseInteger(text, 1, kMaxRehearsedUnits))},
      {"decode", kRehearsal, "N", "Number of decode units (1)",
       TANDEM_SET(plan.rehearsal.decode_units, ParseInteger(text, 1, kMaxRehearsedUnits))},
      {"prefill-ranks", kRehearsal, "R", "Ranks in a prefill unit (1)",
       TANDEM_SET(plan.goals.prefill_ranks, ParseInteger(text, 1, planner::kMaxRanks))},
      {"decode-ranks", kRehearsal, "R", "Ranks in a decode unit (1)",
       TANDEM_SET(plan.goals.decode_ranks, ParseInteger(text, 1, planner::kMaxRanks))},
      {"chunk-tokens", kRehearsal, "N", "Maximum tokens of a rank in a prefill step (512)",
       TANDEM_SET(plan.goals.chunk_tokens, ParseInteger(text, 1, 1 << 16))},
      {"max-batch", kRehearsal, "N", "Maximum sequences of a rank in a decode step (64)",
       TANDEM_SET(plan.goals.max_batch, ParseInteger(text, 1, planner::kMaxBatch))},
      {"mtp", kRehearsal, "auto|N",
       "MTP draft tokens in a step; 0 is off (auto: 1, while that is faster)",
       TANDEM_SET(plan.goals.draft_tokens, ParseDraftTokens(text))},
      {"overlap", kRehearsal, "auto|on|off", "Overlap two micro-batches (auto: as a worker does)",
       TANDEM_SET(plan.goals.overlap, ParseOverlap(text))},
      {"rebalance-steps", kLayout | kRehearsal, "N",
       "Steps between rebalancings of the experts; 0 is never (1000)",
       TANDEM_SET(plan.conditions.rebalance_steps, ParseInteger(text, 0, INT32_MAX))},
      {"expert-spread", kAssumption, "F",
       "Standard deviation of the experts' loads, divided by their mean",
       TANDEM_SET(plan.conditions.expert_spread, ParseNumber(text, 0, 10))},
      {"expert-drift", kAssumption, "SECONDS", "Time in which other experts become the hot ones",
       TANDEM_SET(plan.conditions.expert_drift, ParseNumber(text, 1, 1e9))},
  };
}

}  // namespace

std::vector<Flag> PlanFlags() {
  std::vector<Flag> flags = PlanInputFlags();
  std::ranges::move(PlanLayoutFlags(), std::back_inserter(flags));
  std::ranges::move(RehearsalFlags(), std::back_inserter(flags));
  for (const planner::AssumptionInfo& info : planner::AllAssumptions()) {
    flags.push_back({info.name, kAssumption, "F", std::string(info.help),
                     [&info](std::string_view text, Settings& settings) -> absl::Status {
                       ASSIGN_OR_RETURN(settings.plan.assumptions[std::string(info.name)],
                                        ParseNumber(text, planner::kMinAssumption, info.max));
                       return absl::OkStatus();
                     }});
  }
  return flags;
}

absl::Status CheckPlanFlags(const Settings& settings) {
  const planner::Options& options = settings.plan;
  for (const FlagValue& value : settings.given) {
    const std::string_view name = value.flag->name;
    if (!options.replay.empty() && (name.starts_with("input-") || name.starts_with("output-"))) {
      return InvalidArgument("{} does not go with --replay; a trace has its own lengths",
                             value.origin);
    }
    // In a file or a variable, these two may be meant for the workers, so only flags are refused.
    if (!options.local() && (value.origin == "--threads" || value.origin == "--isa")) {
      return InvalidArgument("{} needs --hardware local", value.origin);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckRehearsalFlags(const Settings& settings) {
  if (settings.plan.replay.empty()) {
    return InvalidArgument("rehearse needs --replay FILE, a trace in Mooncake's format");
  }
  const FlagValue* pace = nullptr;
  for (const FlagValue& value : settings.given) {
    const std::string_view name = value.flag->name;
    if (name != "busy" && name != "rate" && name != "time-scale") continue;
    if (pace != nullptr) {
      return InvalidArgument("{} does not go with {}; each sets the rate", value.origin,
                             pace->origin);
    }
    pace = &value;
  }
  return CheckPlanFlags(settings);
}

}  // namespace tandem::cli
