#include "tools/loadgen/summary.h"

#include <algorithm>

namespace tandem::loadgen {
namespace {

constexpr double kMilliseconds = 1000;
// A mean send delay above this fraction of the TTFT distorts the results, and gets a note.
constexpr double kNotableDelay = 0.05;

std::optional<double> Ratio(double part, double whole) {
  if (whole == 0) return std::nullopt;
  return part / whole;
}

void CountRequests(const Run& run, Summary& summary) {
  for (const Outcome& outcome : run.outcomes) {
    summary.concurrency += (outcome.ended.value_or(run.end) - outcome.sent) / run.seconds();
    if (!outcome.ended) {
      ++summary.unfinished;
    } else if (outcome.failure) {
      ++summary.failed;
      auto same = std::ranges::find(summary.failures, outcome.failure->cause,
                                    [](const FailureCount& count) { return count.first.cause; });
      if (same == summary.failures.end()) same = summary.failures.insert(same, {*outcome.failure});
      ++same->requests;
    } else {
      ++summary.completed;
      const Usage tokens = outcome.Tokens();
      summary.input_tokens += tokens.input;
      summary.output_tokens += tokens.output;
      if (tokens.cached) summary.cached_tokens = summary.cached_tokens.value_or(0) + *tokens.cached;
    }
  }
  std::ranges::stable_sort(summary.failures, std::greater(), &FailureCount::requests);
  if (summary.cached_tokens)
    summary.hit_ratio = Ratio(*summary.cached_tokens, summary.input_tokens);
}

void FillDistributions(const Run& run, Summary& summary) {
  std::vector<Sample> ttft, tpot, itl, chunk_gap, latency, send_delay, input, output;
  for (const Outcome& outcome : run.outcomes) {
    send_delay.push_back({(outcome.sent - outcome.planned) * kMilliseconds});
    if (!outcome.completed()) continue;
    const Usage tokens = outcome.Tokens();
    input.push_back({static_cast<double>(tokens.input)});
    output.push_back({static_cast<double>(tokens.output)});
    ttft.push_back({outcome.Ttft() * kMilliseconds});
    latency.push_back({outcome.Latency() * kMilliseconds});
    if (const std::optional<double> each = outcome.Tpot()) tpot.push_back({*each * kMilliseconds});
    const std::vector<double>& chunks = outcome.chunks;
    for (size_t i = 1; i < chunks.size(); ++i) {
      // A stream does not say how many tokens a chunk holds, so they are spread evenly.
      const double held = std::max(1.0, (tokens.output - 1.0) / (chunks.size() - 1));
      const double gap = (chunks[i] - chunks[i - 1]) * kMilliseconds;
      chunk_gap.push_back({gap});
      itl.push_back({gap / held, held});
    }
  }
  summary.ttft = Distribution(std::move(ttft));
  summary.tpot = Distribution(std::move(tpot));
  summary.itl = Distribution(std::move(itl));
  summary.chunk_gap = Distribution(std::move(chunk_gap));
  summary.latency = Distribution(std::move(latency));
  summary.send_delay = Distribution(std::move(send_delay));
  summary.input = Distribution(std::move(input));
  summary.output = Distribution(std::move(output));
}

Cost CostOf(const Summary& summary, const Prices& prices) {
  const int64_t hits = std::min(summary.cached_tokens.value_or(0), summary.input_tokens);
  Cost cost{.revenue = Revenue(prices.tokens, {static_cast<double>(summary.input_tokens),
                                               static_cast<double>(hits),
                                               static_cast<double>(summary.output_tokens)})};
  if (!prices.device_hour || !prices.devices) return cost;
  cost.devices = scheduler::DeviceCost(*prices.devices * summary.seconds, *prices.device_hour);
  cost.per_million_output_tokens = Ratio(*cost.devices * 1e6, summary.output_tokens);
  cost.margin = scheduler::Margin(cost.revenue, *cost.devices);
  return cost;
}

std::vector<std::string> NotesOn(const Run& run, const Summary& summary) {
  std::vector<std::string> notes;
  const auto note = [&](const char* what, auto applies) {
    const auto count = std::ranges::count_if(
        run.outcomes, [&](const Outcome& each) { return each.completed() && applies(each); });
    if (count > 0) notes.push_back(fmt::format("{} of {} {}", count, summary.completed, what));
  };
  if (run.interrupted) {
    notes.emplace_back("The run was interrupted. Its figures leave out the unfinished requests.");
  }
  note("answers came without usage. Their tokens are estimates: one for each word or chunk.",
       [](const Outcome& each) { return !each.usage; });
  note("prompts had another length than planned. None can be shorter than the chat template.",
       [](const Outcome& each) { return each.usage && each.usage->input != each.requested.input; });
  note("answers ended before their planned length.", [](const Outcome& each) {
    return each.usage && each.usage->output < each.requested.output;
  });
  if (!summary.ttft.empty() &&
      summary.send_delay.mean() > std::max(1.0, kNotableDelay * summary.ttft.mean())) {
    notes.push_back(fmt::format(
        "Requests were sent {:.1f} ms late on average, which the latencies include. {}",
        summary.send_delay.mean(),
        run.level.concurrency && run.level.open_loop() ? "--concurrency holds them back."
                                                       : "This machine did not keep up."));
  }
  return notes;
}

}  // namespace

Summary Summarize(const Run& run, const Targets& targets, const Prices& prices) {
  Summary summary{.seconds = run.seconds()};
  CountRequests(run, summary);
  FillDistributions(run, summary);
  if (targets.ttft || targets.tpot) {
    summary.good = std::ranges::count_if(
        run.outcomes, [&](const Outcome& outcome) { return MeetsTargets(outcome, targets); });
    summary.good_ratio = Ratio(*summary.good, summary.completed + summary.failed);
  }
  summary.cost = CostOf(summary, prices);
  summary.notes = NotesOn(run, summary);
  return summary;
}

bool MeetsTargets(const Outcome& outcome, const Targets& targets) {
  return outcome.completed() &&
         (!targets.ttft || outcome.Ttft() * kMilliseconds <= *targets.ttft) &&
         (!targets.tpot || outcome.Tpot().value_or(0) * kMilliseconds <= *targets.tpot);
}

}  // namespace tandem::loadgen
