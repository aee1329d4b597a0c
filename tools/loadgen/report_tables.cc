#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>

#include "tools/loadgen/report.h"

namespace tandem::loadgen {
namespace {

// Three decimals show a time in milliseconds to the microsecond.
std::string MetricCell(double value) { return tools::FormatNumber(value, /*max_decimals=*/3); }

std::string PercentileCell(const Distribution& values, double percent) {
  return values.empty() ? "-" : MetricCell(values.Percentile(percent));
}

std::string DescribeLoad(const LoadOptions& load) {
  if (!load.replay.empty()) {
    return fmt::format("{}, lengths times {:g}", OneLine(load.replay), load.length_scale);
  }
  const auto lengths = [](const Lengths& each) {
    if (each.spread == 0) return fmt::format("{}", std::min(each.mean, each.max));
    return fmt::format("{} (spread {:g})", each.mean, each.spread);
  };
  std::string text =
      fmt::format("{} input and {} output tokens", lengths(load.input), lengths(load.output));
  if (load.shared_prefix > 0) {
    text += fmt::format(", {} shared prefix{} of {}", load.prefixes, load.prefixes > 1 ? "es" : "",
                        load.shared_prefix);
  }
  return text;
}

std::string DescribeGoodput(const Summary& summary, const Targets& targets) {
  std::vector<std::string> limits;
  if (targets.ttft) limits.push_back(fmt::format("{:g} ms to the first token", *targets.ttft));
  if (targets.tpot) limits.push_back(fmt::format("{:g} ms per output token", *targets.tpot));
  return fmt::format("{} requests/s; {} were within {}",
                     tools::FormatNumber(summary.PerSecond(*summary.good)),
                     tools::FormatPercent(summary.good_ratio), absl::StrJoin(limits, " and "));
}

std::string DescribeCost(const Cost& cost, const Prices& prices) {
  std::string text = fmt::format("${} for {} device{}", tools::FormatNumber(*cost.devices),
                                 *prices.devices, *prices.devices == 1 ? "" : "s");
  if (cost.per_million_output_tokens) {
    text += fmt::format(", ${} per million output tokens",
                        tools::FormatNumber(*cost.per_million_output_tokens));
  }
  return cost.margin ? fmt::format("{}, margin {}", text, tools::FormatPercent(cost.margin)) : text;
}

std::string NoteLines(const std::vector<std::string>& notes) {
  std::string text;
  for (const std::string& note : notes) text += fmt::format("note: {}\n", note);
  return notes.empty() ? text : "\n" + text;
}

}  // namespace

tools::Table SetupTable(const Report& report) {
  return {{"server", OneLine(report.server)},
          {"model", OneLine(report.options.model)},
          {"load", DescribeLoad(report.options.load)},
          {"seed", fmt::format("{}", *report.options.seed)},
          {"started", report.started}};
}

tools::Table TotalsTable(const Summary& summary, const Options& options) {
  const auto rate = [&](int64_t count) { return tools::FormatNumber(summary.PerSecond(count)); };
  tools::Table table = {
      {"requests",
       fmt::format("{} completed, {} failed{} in {} s; {} open on average", summary.completed,
                   summary.failed,
                   summary.unfinished > 0 ? fmt::format(", {} unfinished", summary.unfinished) : "",
                   tools::FormatNumber(summary.seconds), tools::FormatNumber(summary.concurrency))},
      {"throughput",
       fmt::format("{} requests/s, {} input tokens/s, {} output tokens/s", rate(summary.completed),
                   rate(summary.input_tokens), rate(summary.output_tokens))}};
  if (summary.good) table.push_back({"goodput", DescribeGoodput(summary, options.targets)});
  table.push_back({"cache hits",
                   summary.cached_tokens
                       ? fmt::format("{} of {} input tokens",
                                     tools::FormatPercent(summary.hit_ratio), summary.input_tokens)
                       : "not reported"});
  if (const std::optional<double> revenue = summary.cost.revenue) {
    table.push_back(
        {"revenue", fmt::format("${} at the token prices", tools::FormatNumber(*revenue))});
  }
  if (summary.cost.devices) table.push_back({"cost", DescribeCost(summary.cost, options.prices)});
  return table;
}

tools::Table MetricsTable(const Summary& summary) {
  tools::Table table = {{"", "mean"}};
  for (const NamedPercentile& percentile : kPercentiles) table[0].emplace_back(percentile.name);
  for (const Metric& metric : kMetrics) {
    const Distribution& values = summary.*metric.values;
    table.push_back({metric.name, values.empty() ? "-" : MetricCell(values.mean())});
    for (const NamedPercentile& percentile : kPercentiles) {
      table.back().push_back(PercentileCell(values, percentile.percent));
    }
  }
  return table;
}

tools::Table FailuresTable(const Summary& summary) {
  tools::Table table = {{"failure", "requests", "first message"}};
  for (const auto& [first, requests] : summary.failures) {
    table.push_back({first.cause, fmt::format("{}", requests), first.message});
  }
  return table;
}

tools::Table RunsTable(std::span<const Result> results) {
  tools::Table table = {{"run", "requests/s", "output tokens/s", "TTFT p50", "TTFT p99", "TPOT p50",
                         "TPOT p99", "goodput/s", "cache hits", "failed"}};
  for (const auto& [run, summary] : results) {
    table.push_back({run.level.ToString(),
                     tools::FormatNumber(summary.PerSecond(summary.completed)),
                     tools::FormatNumber(summary.PerSecond(summary.output_tokens)),
                     PercentileCell(summary.ttft, 50), PercentileCell(summary.ttft, 99),
                     PercentileCell(summary.tpot, 50), PercentileCell(summary.tpot, 99),
                     summary.good ? tools::FormatNumber(summary.PerSecond(*summary.good)) : "-",
                     tools::FormatPercent(summary.hit_ratio), fmt::format("{}", summary.failed)});
  }
  return table;
}

std::string ReportAsText(const Report& report) {
  std::string text = tools::FormatTable(SetupTable(report)) + NoteLines(report.notes);
  for (const auto& [run, summary] : report.results) {
    text += fmt::format("\n== {}\n{}\n{}", run.level.ToString(),
                        tools::FormatTable(TotalsTable(summary, report.options)),
                        tools::FormatTable(MetricsTable(summary)));
    if (summary.failed > 0) text += "\n" + tools::FormatTable(FailuresTable(summary));
    text += NoteLines(summary.notes);
  }
  if (report.results.size() > 1)
    text += "\n== all runs\n" + tools::FormatTable(RunsTable(report.results));
  return text;
}

}  // namespace tandem::loadgen
