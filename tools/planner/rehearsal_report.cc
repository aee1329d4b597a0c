#include "tools/planner/rehearsal_report.h"

#include "tools/common/distribution.h"
#include "tools/common/table.h"
#include "tools/planner/report.h"

namespace tandem::planner {
namespace {

constexpr double kImbalanceTarget = 1.25;
constexpr double kLongPromptTargetSeconds = 15;
constexpr double kShortSlowdownTarget = 2;

tools::Distribution DistributionOf(std::span<const double> values) {
  std::vector<tools::Sample> samples;
  samples.reserve(values.size());
  for (const double value : values) samples.push_back({value});
  return tools::Distribution(std::move(samples));
}

Maybe MeanOf(const tools::Distribution& values) { return If(!values.empty(), values.mean()); }

Maybe PercentileOf(const tools::Distribution& values, double percent) {
  return values.empty() ? Maybe() : values.Percentile(percent);
}

Maybe Times(Maybe value, double factor) {
  return If(value.has_value(), value.value_or(0) * factor);
}

Maybe Ratio(Maybe value, Maybe base) { return base ? Times(value, 1 / *base) : Maybe(); }

Maybe ImbalanceOf(const StepTotals& steps) { return If(steps.steps > 0, steps.imbalance()); }

Entries TraceEntries(const Rehearsal& rehearsal) {
  const Workload means = WorkloadOf(rehearsal.load);
  return {
      Number("requests", "requests sent", static_cast<double>(rehearsal.load.size())),
      Number("dropped_requests", "dropped from the trace, as past the context", rehearsal.dropped),
      Number("context_tokens", "the context, in tokens", rehearsal.context),
      Number("input_tokens", "mean input tokens", means.input),
      Number("output_tokens", "mean output tokens", means.output),
      Number("best_cache_hit_ratio", "hits of a cache that never evicts, %",
             means.cached / means.input, 0.01),
      Number("speed_up", "times as fast as recorded", rehearsal.speed_up),
      Number("requests_per_second", "requests per second", RateOf(rehearsal.load)),
  };
}

Entries RehearsedPoolEntries(const PoolLayout& layout, const StepTotals& steps, Maybe saturation,
                             Maybe rate) {
  const bool ran = steps.steps > 0;
  const auto mean_ms = [&](double sum) { return If(ran, sum * 1000 / steps.steps); };
  return {
      Number("units", "units", layout.units),
      Number("ranks", "ranks in a unit", layout.unit.ranks),
      Number("batch", "tokens, and sequences, in a full step", layout.batch),
      Number("kv_tokens", "KV of a rank, in tokens", 1.0 * layout.kv_pages * kPageTokens),
      Number("saturation_requests_per_second", "requests per second at saturation", saturation),
      Number("busy_ratio", "busy, % of saturation", Ratio(rate, saturation), 0.01),
      Number("steps", "steps", steps.steps),
      Number("step_ms", "mean step, ms", mean_ms(steps.sums.step.total)),
      Number("slowest_rank_ms", "  computing on its slowest rank", mean_ms(steps.sums.slowest)),
      Number("mean_rank_ms", "  computing on the mean rank", mean_ms(steps.sums.mean)),
      Number("step_network_ms", "  on the links, hidden or not", mean_ms(steps.sums.step.network)),
      Number("slowest_rank_ratio", "slowest rank / mean rank", ImbalanceOf(steps)),
  };
}

Entries LatencyEntries(std::span<const double> seconds) {
  const tools::Distribution values = DistributionOf(seconds);
  return {Number("mean", "mean", Times(MeanOf(values), 1000)),
          Number("p50", "median", Times(PercentileOf(values, 50), 1000)),
          Number("p90", "90th percentile", Times(PercentileOf(values, 90), 1000)),
          Number("p99", "99th percentile", Times(PercentileOf(values, 99), 1000)),
          Number("max", "maximum", Times(PercentileOf(values, 100), 1000))};
}

std::vector<Section> RequestSections(const Rehearsal& rehearsal) {
  std::vector<double> ttft, short_ttft, tpot;
  double input = 0;
  double cached = 0;
  double ended = 0;
  for (size_t i = 0; i < rehearsal.load.size(); ++i) {
    const TimedRequest& request = rehearsal.load[i];
    const RequestOutcome& outcome = rehearsal.run.outcomes[i];
    ttft.push_back(outcome.ttft());
    if (request.input <= kShortPromptTokens) short_ttft.push_back(outcome.ttft());
    if (request.output > 1) {
      tpot.push_back((outcome.ended - outcome.first_token) / (request.output - 1));
    }
    input += request.input;
    cached += outcome.cached_tokens;
    ended = std::max(ended, outcome.ended);
  }
  const Entries totals = {
      Number("seconds", "seconds until the last answer ends", ended - rehearsal.load[0].time),
      Number("cache_hit_ratio", "cache hits, %", cached / input, 0.01),
      Number("preemptions", "preemptions", rehearsal.run.preemptions)};
  return {{"SIMULATED RUN", {{"run", "VALUE", totals}}},
          {"SIMULATED LATENCY, MS",
           {{"ttft_ms", "FIRST TOKEN", LatencyEntries(ttft)},
            {"short_ttft_ms", "OF SHORT PROMPTS", LatencyEntries(short_ttft)},
            {"tpot_ms", "EACH LATER TOKEN", LatencyEntries(tpot)}}}};
}

Maybe ShortSlowdown(const LongPromptTrial& trial) {
  return Ratio(MeanOf(DistributionOf(trial.beside)), MeanOf(DistributionOf(trial.usual)));
}

Entries TrialEntries(const LongPromptTrial& trial) {
  const tools::Distribution seconds = DistributionOf(trial.seconds);
  const tools::Distribution beside = DistributionOf(trial.beside);
  const tools::Distribution usual = DistributionOf(trial.usual);
  return {
      Number("prompts", "long prompts added", static_cast<double>(trial.seconds.size())),
      Number("tokens", "tokens in each", trial.tokens),
      Number("alone_seconds", "first token on an idle pool, s", trial.seconds_alone),
      Number("mean_seconds", "  within the trace, mean", MeanOf(seconds)),
      Number("p50_seconds", "  within the trace, median", PercentileOf(seconds, 50)),
      Number("max_seconds", "  within the trace, maximum", PercentileOf(seconds, 100)),
      Number("short_prompts", "short prompts beside them", static_cast<double>(trial.usual.size())),
      Number("short_seconds", "their mean first token, s", MeanOf(beside)),
      Number("short_usual_seconds", "  without the long prompts", MeanOf(usual)),
      Number("short_p99_seconds", "their 99th percentile, s", PercentileOf(beside, 99)),
      Number("short_usual_p99_seconds", "  without the long prompts", PercentileOf(usual, 99)),
  };
}

Section TargetSection(const Rehearsal& rehearsal) {
  Section section{"TARGET", {{"reached", "SIMULATED"}, {"limits", "AT MOST"}, {"met", "MET"}}};
  const auto add = [&](const char* key, const std::string& label, Maybe value, double limit) {
    section.columns[0].entries.push_back(Number(key, label, value));
    section.columns[1].entries.push_back(Number(key, label, limit));
    section.columns[2].entries.push_back(
        value ? Entry{key, *value <= limit, label, *value <= limit ? "yes" : "no"}
              : Number(key, label, std::nullopt));
  };
  add("prefill_slowest_rank_ratio", "prefill: slowest rank / mean rank",
      ImbalanceOf(rehearsal.run.prefill), kImbalanceTarget);
  add("decode_slowest_rank_ratio", "decode: slowest rank / mean rank",
      ImbalanceOf(rehearsal.run.decode), kImbalanceTarget);
  const LongPromptTrial trial = rehearsal.trial.value_or(LongPromptTrial{});
  // A shorter prompt says nothing of this target. The context must also hold one token of answer.
  const bool is_long = trial.tokens >= kLongPromptTokens - 1;
  const tools::Distribution seconds =
      DistributionOf(is_long ? trial.seconds : std::vector<double>());
  add("long_prompt_mean_seconds", "a long prompt's first token, mean, s", MeanOf(seconds),
      kLongPromptTargetSeconds);
  add("long_prompt_max_seconds", "a long prompt's first token, maximum, s",
      PercentileOf(seconds, 100), kLongPromptTargetSeconds);
  add("short_prompt_ratio", "short prompts beside one / their usual time", ShortSlowdown(trial),
      kShortSlowdownTarget);
  return section;
}

// Says which pool to grow, if the two are far from equally busy.
void NoteIdlePool(const Rehearsal& rehearsal, Notes& notes) {
  if (!rehearsal.decode_saturation) return;
  const double ratio = *rehearsal.decode_saturation / rehearsal.prefill_saturation;
  if (ratio > 0.5 && ratio < 2) return;
  const Deployment& deployment = rehearsal.deployment;
  const bool prefill = ratio > 1;
  notes.push_back(fmt::format(
      "The {} pool is mostly idle. With about --{} {:.0f}, both pools would be equally busy.",
      prefill ? "decode" : "prefill", prefill ? "prefill" : "decode",
      prefill ? deployment.prefill.units * ratio : deployment.decode.units / ratio));
}

}  // namespace

Report MakeRehearsalReport(const Options& options, const std::string& model_name,
                           const Rehearsal& rehearsal, Notes notes) {
  const Deployment& deployment = rehearsal.deployment;
  NoteIdlePool(rehearsal, notes);
  Report report =
      BeginReport(options, model_name, *deployment.prefill.unit.setup, std::move(notes));
  report.title = "All times and rates of this rehearsal are simulated. No model was run.";
  report.inputs.push_back({"TRACE", {{"trace", "VALUE", TraceEntries(rehearsal)}}});
  const Maybe rate = RateOf(rehearsal.load);
  const Entries prefill = RehearsedPoolEntries(deployment.prefill, rehearsal.run.prefill,
                                               rehearsal.prefill_saturation, rate);
  const Entries decode = RehearsedPoolEntries(deployment.decode, rehearsal.run.decode,
                                              rehearsal.decode_saturation, rate);
  report.results = RequestSections(rehearsal);
  report.results.insert(
      report.results.begin(),
      {"SIMULATED POOL", {{"prefill", "PREFILL", prefill}, {"decode", "DECODE", decode}}});
  if (rehearsal.trial) {
    report.results.push_back(
        {"SIMULATED LONG PROMPTS", {{"long_prompts", "VALUE", TrialEntries(*rehearsal.trial)}}});
  }
  report.results.push_back(TargetSection(rehearsal));
  return report;
}

}  // namespace tandem::planner
