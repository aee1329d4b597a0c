#include <nlohmann/json.hpp>

#include "tools/loadgen/report.h"

namespace tandem::loadgen {
namespace {

using Document = nlohmann::ordered_json;

template <typename T>
Document OrNull(const std::optional<T>& value) {
  return value ? Document(*value) : Document();
}

Document DistributionJson(const Distribution& values) {
  if (values.empty()) return nullptr;
  Document object = {{"mean", values.mean()}};
  for (const auto& [name, percent] : kPercentiles) object[name] = values.Percentile(percent);
  return object;
}

Document LoadJson(const LoadOptions& load) {
  Document object = {{"requests", OrNull(load.requests)},
                     {"duration", OrNull(load.duration)},
                     {"warmup", load.warmup},
                     {"max_input_tokens", load.input.max},
                     {"max_output_tokens", load.output.max}};
  if (!load.replay.empty()) {
    object.update({{"replay", load.replay}, {"length_scale", load.length_scale}});
    return object;
  }
  object.update({{"input_tokens", load.input.mean},
                 {"input_spread", load.input.spread},
                 {"output_tokens", load.output.mean},
                 {"output_spread", load.output.spread},
                 {"shared_prefix", load.shared_prefix},
                 {"prefixes", load.prefixes},
                 {"arrival_spread", load.arrival_spread}});
  return object;
}

Document RequestJson(const Outcome& outcome, double start) {
  Document object = {{"state", outcome.completed() ? "completed"
                               : outcome.ended     ? "failed"
                                                   : "unfinished"},
                     {"planned_seconds", outcome.planned - start},
                     {"send_delay_ms", (outcome.sent - outcome.planned) * 1000}};
  if (outcome.completed()) {
    const Usage tokens = outcome.Tokens();
    const std::optional<double> tpot = outcome.Tpot();
    object.update({{"ttft_ms", outcome.Ttft() * 1000},
                   {"tpot_ms", tpot ? Document(*tpot * 1000) : Document()},
                   {"latency_ms", outcome.Latency() * 1000},
                   {"input_tokens", tokens.input},
                   {"cached_tokens", OrNull(tokens.cached)},
                   {"output_tokens", tokens.output},
                   {"chunks", outcome.chunks.size()}});
  } else if (outcome.ended) {
    object.update({{"cause", outcome.failure->cause}, {"message", outcome.failure->message}});
  }
  return object;
}

Document ResultJson(const Result& result) {
  const auto& [run, summary] = result;
  Document object = {
      {"rate", OrNull(run.level.rate)},
      {"concurrency", OrNull(run.level.concurrency)},
      {"time_scale", OrNull(run.level.time_scale)},
      {"interrupted", run.interrupted},
      {"seconds", summary.seconds},
      {"completed", summary.completed},
      {"failed", summary.failed},
      {"unfinished", summary.unfinished},
      {"failures", Document::array()},
      {"mean_concurrency", summary.concurrency},
      {"requests_per_second", summary.PerSecond(summary.completed)},
      {"input_tokens_per_second", summary.PerSecond(summary.input_tokens)},
      {"output_tokens_per_second", summary.PerSecond(summary.output_tokens)},
      {"good_requests_per_second",
       summary.good ? Document(summary.PerSecond(*summary.good)) : Document()},
      {"good_ratio", OrNull(summary.good_ratio)},
      {"total_input_tokens", summary.input_tokens},
      {"total_cached_tokens", OrNull(summary.cached_tokens)},
      {"total_output_tokens", summary.output_tokens},
      {"cache_hit_ratio", OrNull(summary.hit_ratio)},
      {"revenue_dollars", OrNull(summary.cost.revenue)},
      {"cost_dollars", OrNull(summary.cost.devices)},
      {"cost_dollars_per_million_output_tokens", OrNull(summary.cost.per_million_output_tokens)},
      {"cost_profit_margin_ratio", OrNull(summary.cost.margin)}};
  for (const auto& [first, requests] : summary.failures) {
    object["failures"].push_back(
        {{"cause", first.cause}, {"requests", requests}, {"first_message", first.message}});
  }
  for (const Metric& metric : kMetrics) {
    object[metric.key] = DistributionJson(summary.*metric.values);
  }
  object["notes"] = summary.notes;
  Document& requests = object["requests"] = Document::array();
  for (const Outcome& outcome : run.outcomes) requests.push_back(RequestJson(outcome, run.start));
  return object;
}

}  // namespace

std::string ReportAsJson(const Report& report) {
  const Options& options = report.options;
  Document object = {{"tandem_version", TANDEM_VERSION},
                     {"server", report.server},
                     {"model", options.model},
                     {"seed", *options.seed},
                     {"started", report.started},
                     {"load", LoadJson(options.load)},
                     {"ttft_target_ms", OrNull(options.targets.ttft)},
                     {"tpot_target_ms", OrNull(options.targets.tpot)},
                     {"price_input_hit", OrNull(options.prices.tokens.input_hit)},
                     {"price_input_miss", OrNull(options.prices.tokens.input_miss)},
                     {"price_output", OrNull(options.prices.tokens.output)},
                     {"device_hour_price", OrNull(options.prices.device_hour)},
                     {"devices", OrNull(options.prices.devices)},
                     {"notes", report.notes},
                     {"runs", Document::array()}};
  for (const Result& result : report.results) object["runs"].push_back(ResultJson(result));
  return object.dump(2, ' ', false, Document::error_handler_t::replace) + "\n";
}

}  // namespace tandem::loadgen
