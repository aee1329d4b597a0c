#include "tools/loadgen/charts.h"

#include <algorithm>

namespace tandem::loadgen {
namespace {

using Marks = Series::Marks;

// Sums values into equal time slices of a run.
class Timeline {
 public:
  explicit Timeline(const Run& run)
      : start_(run.start),
        sums_(std::clamp<size_t>(run.outcomes.size() / 2, 10, 60)),
        slice_(run.seconds() / sums_.size()) {}

  void Add(double time, double amount) { sums_[SliceAt(time)] += amount; }

  // Adds to each slice the seconds by which it overlaps the span from `from` to `to`.
  void AddSpan(double from, double to) {
    for (size_t i = SliceAt(from); i <= SliceAt(to); ++i) {
      const double begin = start_ + i * slice_;
      sums_[i] += std::max(0.0, std::min(to, begin + slice_) - std::max(from, begin));
    }
  }

  Series PerSecond(std::string name) const {
    Series series{std::move(name), Marks::kLine};
    for (size_t i = 0; i < sums_.size(); ++i) {
      series.points.push_back({(i + 0.5) * slice_, sums_[i] / slice_});
    }
    return series;
  }

 private:
  size_t SliceAt(double time) const {
    return static_cast<size_t>(std::clamp((time - start_) / slice_, 0.0, sums_.size() - 1.0));
  }

  double start_;
  std::vector<double> sums_;
  double slice_;
};

Series PercentileCurve(std::string name, const Distribution& values) {
  Series series{std::move(name), Marks::kLine};
  // The maximum is left to the table, because it would flatten the rest of the curve.
  for (int step = 0; step < 200 && !values.empty(); ++step) {
    series.points.push_back({step / 2.0, values.Percentile(step / 2.0)});
  }
  return series;
}

}  // namespace

std::vector<Plot> ChartsOfRun(const Result& result, const Targets& targets) {
  const auto& [run, summary] = result;
  Series ttft{"completed"}, failed{"failed, when it ended"}, tpot;
  Series misses{"mostly computed"}, hits{"mostly cached"};
  Timeline tokens(run), open(run), waiting(run);
  for (const Outcome& outcome : run.outcomes) {
    const double planned = outcome.planned - run.start;
    const double end = outcome.ended.value_or(run.end);
    open.AddSpan(outcome.sent, end);
    waiting.AddSpan(outcome.sent, outcome.chunks.empty() ? end : outcome.chunks.front());
    if (outcome.failure) failed.points.push_back({planned, (end - outcome.planned) * 1000});
    if (!outcome.completed()) continue;
    const Usage usage = outcome.Tokens();
    ttft.points.push_back({planned, outcome.Ttft() * 1000});
    if (outcome.Tpot()) tpot.points.push_back({planned, *outcome.Tpot() * 1000});
    (usage.cached.value_or(0) > usage.input / 2 ? hits : misses)
        .points.push_back({static_cast<double>(usage.input), outcome.Ttft() * 1000});
    for (const double time : outcome.chunks) {
      tokens.Add(time, static_cast<double>(usage.output) / outcome.chunks.size());
    }
  }
  return {
      {"First token, ms", "planned send time, s", {ttft, failed}, targets.ttft},
      {"Per output token, ms", "planned send time, s", {tpot}, targets.tpot},
      {"First token, ms", "percentile", {PercentileCurve("", summary.ttft)}, targets.ttft},
      {"Later tokens, ms",
       "percentile",
       {PercentileCurve("per output token", summary.tpot),
        PercentileCurve("between tokens", summary.itl)},
       targets.tpot},
      {"Output tokens per second", "time, s", {tokens.PerSecond("")}},
      {"Requests",
       "time, s",
       {open.PerSecond("open"), waiting.PerSecond("before the first token")}},
      {"First token, ms", "input tokens", {misses, hits}, targets.ttft},
  };
}

std::vector<Plot> ChartsOfSweep(std::span<const Result> results, const Targets& targets) {
  const auto curves = [&](Distribution Summary::*metric) {
    std::vector<Series> series = {{"p50", Marks::kBoth}, {"p99", Marks::kBoth}};
    for (const auto& [run, summary] : results) {
      const Distribution& values = summary.*metric;
      if (values.empty()) continue;
      series[0].points.push_back({summary.PerSecond(summary.output_tokens), values.Percentile(50)});
      series[1].points.push_back({summary.PerSecond(summary.output_tokens), values.Percentile(99)});
    }
    return series;
  };
  Series completed{"completed", Marks::kBoth}, good{"within the targets", Marks::kBoth};
  for (const auto& [run, summary] : results) {
    completed.points.push_back({summary.concurrency, summary.PerSecond(summary.completed)});
    if (!summary.good) continue;
    good.points.push_back({summary.concurrency, summary.PerSecond(*summary.good)});
  }
  return {
      {"First token, ms", "output tokens per second", curves(&Summary::ttft), targets.ttft},
      {"Per output token, ms", "output tokens per second", curves(&Summary::tpot), targets.tpot},
      {"Requests per second", "open requests, on average", {completed, good}},
  };
}

}  // namespace tandem::loadgen
