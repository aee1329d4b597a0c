#include "cli/flags/bench_flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <filesystem>
#include <limits>

#include "cli/flags/setter.h"
#include "cli/flags/values.h"
#include "tools/loadgen/requests.h"

namespace tandem::cli {
namespace {

using loadgen::kMaxTokens;

constexpr int kMaxRequests = 1'000'000'000;
constexpr double kMaxSeconds = 1'000'000;

// Parses a list of numbers that are separated by commas.
template <typename T>
absl::StatusOr<std::vector<T>> ParseSweep(std::string_view text, T min, T max) {
  std::vector<T> values;
  for (const absl::string_view part : absl::StrSplit(ToAbsl(text), ',')) {
    const std::string number(absl::StripAsciiWhitespace(part));
    if constexpr (std::is_integral_v<T>) {
      ASSIGN_OR_RETURN(values.emplace_back(), ParseInteger(number, min, max));
    } else {
      ASSIGN_OR_RETURN(values.emplace_back(), ParseNumber(number, min, max));
    }
  }
  return values;
}

std::vector<Flag> BenchLoadFlags() {
  return {
      {"rate", kLoad, "R[,...]", "Open-loop requests per second; one run for each value",
       TANDEM_SET(bench.load.rates, ParseSweep(text, 0.001, 1e6))},
      {"concurrency", kLoad, "N[,...]",
       "Maximum open requests (1; no limit with --rate or --replay)",
       TANDEM_SET(bench.load.concurrencies, ParseSweep(text, 1, 1'000'000))},
      {"arrival-spread", kLoad, "F",
       "Burstiness of arrivals: 0 is even, 1 is Poisson, more is bursty (1)",
       TANDEM_SET(bench.load.arrival_spread, ParseNumber(text, 0, 10))},
      {"requests", kLoad, "N", "Requests in a run (100, or all of the trace or the duration)",
       TANDEM_SET(bench.load.requests, ParseInteger(text, 1, kMaxRequests))},
      {"duration", kLoad, "SECONDS", "How long a run sends requests",
       TANDEM_SET(bench.load.duration, ParseNumber(text, 0.001, kMaxSeconds))},
      {"warmup", kLoad, "N", "Requests before each run that are not counted (0)",
       TANDEM_SET(bench.load.warmup, ParseInteger(text, 0, kMaxRequests))},
      {"input-tokens", kLoad, "N", "Mean length of a prompt, with its chat template (512)",
       TANDEM_SET(bench.load.input.mean, ParseInteger(text, 1, kMaxTokens))},
      {"output-tokens", kLoad, "N", "Mean length of an answer (128)",
       TANDEM_SET(bench.load.output.mean, ParseInteger(text, 1, kMaxTokens))},
      {"input-spread", kLoad, "F",
       "Standard deviation of the prompt length, divided by its mean (0)",
       TANDEM_SET(bench.load.input.spread, ParseNumber(text, 0, 10))},
      {"output-spread", kLoad, "F",
       "Standard deviation of the output length, divided by its mean (0)",
       TANDEM_SET(bench.load.output.spread, ParseNumber(text, 0, 10))},
      {"max-input-tokens", kLoad, "N", "Limit prompts to N tokens",
       TANDEM_SET(bench.load.input.max, ParseInteger(text, 1, kMaxTokens))},
      {"max-output-tokens", kLoad, "N", "Limit answers to N tokens",
       TANDEM_SET(bench.load.output.max, ParseInteger(text, 1, kMaxTokens))},
      {"shared-prefix", kLoad, "N", "Leading tokens that a prompt shares with others (0)",
       TANDEM_SET(bench.load.shared_prefix, ParseInteger(text, 0, kMaxTokens))},
      {"prefixes", kLoad, "N", "How many different shared prefixes there are (1)",
       TANDEM_SET(bench.load.prefixes, ParseInteger(text, 1, kMaxRequests))},
      {"replay", kLoad, "FILE", "Send the requests of a trace in Mooncake's format",
       TANDEM_SET(bench.load.replay, ParsePath(text))},
      {"time-scale", kLoad, "F[,...]", "Multiplies the trace's times; 0 ignores them (1)",
       TANDEM_SET(bench.load.time_scales, ParseSweep(text, 0.0, 1e6))},
      {"length-scale", kLoad, "F", "Multiplies the trace's lengths (1)",
       TANDEM_SET(bench.load.length_scale, ParseNumber(text, 0.001, 1000))},
      {"seed", kLoad, "N", "Makes lengths, times and prompts repeatable (random)",
       TANDEM_SET(bench.seed, ParseInteger(text, 0, std::numeric_limits<int64_t>::max()))},
  };
}

std::vector<Flag> BenchServerAndReportFlags() {
  return {
      {"url", kBench, "URL", "Use this OpenAI-compatible server instead of gRPC",
       TANDEM_SET(bench.url, loadgen::Url::Parse(text))},
      {"model", kBench, "NAME", "The model's name in the API (the first that the server lists)",
       TANDEM_SET(bench.model, Verbatim(text))},
      {"extra-body", kBench, "JSON", "Fields to add to each request; null removes one",
       TANDEM_SET(bench.extra_body, loadgen::ParseExtraBody(text))},
      {"timeout", kBench, "SECONDS", "A request fails if it takes longer than this (600)",
       TANDEM_SET(bench.timeout, ParseNumber(text, 0.001, kMaxSeconds))},
      {"ttft-target", kBench, "MS", "Time to first token that counts as goodput",
       TANDEM_SET(bench.targets.ttft, ParseNumber(text, 0, kMaxSeconds * 1000))},
      {"tpot-target", kBench, "MS", "Time per output token that counts as goodput",
       TANDEM_SET(bench.targets.tpot, ParseNumber(text, 0, kMaxSeconds * 1000))},
      {"price-input-hit", kBench, "USD", "Price of a million cached input tokens (none)",
       TANDEM_SET(bench.prices.tokens.input_hit, ParseNumber(text, 0, 1e6))},
      {"price-input-miss", kBench, "USD", "Price of a million uncached input tokens (none)",
       TANDEM_SET(bench.prices.tokens.input_miss, ParseNumber(text, 0, 1e6))},
      {"price-output", kBench, "USD", "Price of a million output tokens (none)",
       TANDEM_SET(bench.prices.tokens.output, ParseNumber(text, 0, 1e6))},
      {"device-hour-price", kBench, "USD", "Hourly cost of one of the server's devices",
       TANDEM_SET(bench.prices.device_hour, ParseNumber(text, 0, 1e6))},
      {"devices", kBench, "N",
       "Number of the server's devices (those of a tandem router's workers)",
       TANDEM_SET(bench.prices.devices, ParseInteger(text, 1, 1'000'000))},
      {"json-file", kBench, "FILE", "Also write the report to FILE as JSON",
       TANDEM_SET(bench.json_file, ParsePath(text))},
      {"html-file", kBench, "FILE", "Also write the report to FILE as a page with plots",
       TANDEM_SET(bench.html_file, ParsePath(text))},
  };
}

// A report must not overwrite the trace or the other report.
absl::Status CheckBenchFiles(const loadgen::Options& options) {
  std::vector<std::filesystem::path> seen;
  for (const std::string& name : {options.load.replay, options.json_file, options.html_file}) {
    std::error_code error;
    const auto path =
        std::filesystem::weakly_canonical(std::filesystem::absolute(name, error), error);
    if (name.empty() || error) continue;
    if (std::ranges::count(seen, path) > 0) {
      return InvalidArgument("{} is given twice; each report needs a file of its own", name);
    }
    seen.push_back(path);
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Flag> BenchFlags() {
  std::vector<Flag> flags = BenchServerAndReportFlags();
  std::ranges::move(BenchLoadFlags(), std::back_inserter(flags));
  return flags;
}

absl::Status CheckBenchFlags(const Settings& settings) {
  const loadgen::Options& options = settings.bench;
  const loadgen::LoadOptions& load = options.load;
  const bool replay = !load.replay.empty();
  for (const FlagValue& value : settings.given) {
    const auto among = [&](std::initializer_list<std::string_view> names) {
      return std::ranges::count(names, value.flag->name) > 0;
    };
    const char* problem = nullptr;
    if (replay && among({"rate", "arrival-spread", "input-tokens", "input-spread", "output-tokens",
                         "output-spread", "shared-prefix", "prefixes"})) {
      problem = "does not go with --replay; a trace takes --time-scale and --length-scale";
    } else if (!replay && among({"time-scale", "length-scale"})) {
      problem = "needs --replay";
    } else if (load.rates.empty() && among({"arrival-spread"})) {
      problem = "needs --rate";
    } else if (load.shared_prefix == 0 && among({"prefixes"})) {
      problem = "needs --shared-prefix";
    } else if (!options.prices.device_hour && among({"devices"})) {
      problem = "needs --device-hour-price";
    } else if (load.shared_prefix > load.input.mean && !replay && among({"shared-prefix"})) {
      problem = "is more than --input-tokens, which includes it";
    } else if (options.url && value.origin == "--server") {
      problem = "does not go with --url";
    } else if (options.url && options.url->origin.starts_with("http:") &&
               value.origin.starts_with("--tls-")) {
      problem = "needs a URL that begins with https://";
    }
    if (problem != nullptr) return InvalidArgument("{} {}", value.origin, problem);
  }
  if (load.concurrencies.size() > 1 && std::max(load.rates.size(), load.time_scales.size()) > 1) {
    return InvalidArgument("only one of --rate, --time-scale and --concurrency can be a list");
  }
  return CheckBenchFiles(options);
}

}  // namespace tandem::cli
