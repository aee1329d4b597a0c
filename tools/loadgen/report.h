// The results of `tandem bench`, as text, JSON or HTML.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "tools/common/table.h"
#include "tools/loadgen/summary.h"

namespace tandem::loadgen {

struct Result {
  Run run;
  Summary summary;
};

struct Report {
  // The options include the model, the seed and the device count that were actually used.
  Options options;
  // A URL, or "grpc://HOST:PORT".
  std::string server;
  // The start time, in RFC 3339 format.
  std::string started;
  std::vector<std::string> notes;
  std::vector<Result> results;
};

std::string ReportAsText(const Report& report);
std::string ReportAsJson(const Report& report);
// Returns one self-contained page with no scripts.
std::string ReportAsHtml(const Report& report);

// The declarations below are shared by the three formats.

struct Metric {
  const char* key;
  const char* name;
  Distribution Summary::*values;
};

inline constexpr std::array<Metric, 8> kMetrics = {{
    {"ttft_ms", "first token, ms", &Summary::ttft},
    {"tpot_ms", "per output token, ms", &Summary::tpot},
    {"itl_ms", "between tokens, ms", &Summary::itl},
    {"chunk_gap_ms", "between chunks, ms", &Summary::chunk_gap},
    {"latency_ms", "whole request, ms", &Summary::latency},
    {"send_delay_ms", "send delay, ms", &Summary::send_delay},
    {"input_tokens", "input tokens", &Summary::input},
    {"output_tokens", "output tokens", &Summary::output},
}};

struct NamedPercentile {
  const char* name;
  double percent;
};

inline constexpr std::array<NamedPercentile, 6> kPercentiles = {
    {{"min", 0}, {"p50", 50}, {"p90", 90}, {"p95", 95}, {"p99", 99}, {"max", 100}}};

// The first two tables have a name and a value in each row, and no heading.
tools::Table SetupTable(const Report& report);
tools::Table TotalsTable(const Summary& summary, const Options& options);
tools::Table MetricsTable(const Summary& summary);
tools::Table FailuresTable(const Summary& summary);
tools::Table RunsTable(std::span<const Result> results);

}  // namespace tandem::loadgen
