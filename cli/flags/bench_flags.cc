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

constexpr int kMostRequests = 1'000'000'000;
constexpr double kMostSeconds = 1'000'000;

// Numbers with commas between them.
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
      {"rate", kLoad, "R[,...]", "Requests per second, whatever the server does; a run for each",
       TANDEM_SET(bench.load.rates, ParseSweep(text, 0.001, 1e6))},
      {"concurrency", kLoad, "N[,...]", "Most open requests (1; no limit with --rate or --replay)",
       TANDEM_SET(bench.load.concurrencies, ParseSweep(text, 1, 1'000'000))},
      {"arrival-spread", kLoad, "F", "Of the gaps at a rate: 0 is even, 1 Poisson, more bursty (1)",
       TANDEM_SET(bench.load.arrival_spread, ParseNumber(text, 0, 10))},
      {"requests", kLoad, "N", "Requests in a run (100, or all of the trace or the duration)",
       TANDEM_SET(bench.load.requests, ParseInteger(text, 1, kMostRequests))},
      {"duration", kLoad, "SECONDS", "How long a run sends requests",
       TANDEM_SET(bench.load.duration, ParseNumber(text, 0.001, kMostSeconds))},
      {"warmup", kLoad, "N", "Requests before each run that are not counted (0)",
       TANDEM_SET(bench.load.warmup, ParseInteger(text, 0, kMostRequests))},
      {"input-tokens", kLoad, "N", "Mean length of a prompt, with its chat template (512)",
       TANDEM_SET(bench.load.input.mean, ParseInteger(text, 1, kMaxTokens))},
      {"output-tokens", kLoad, "N", "Mean length of an answer (128)",
       TANDEM_SET(bench.load.output.mean, ParseInteger(text, 1, kMaxTokens))},
      {"input-spread", kLoad, "F", "Standard deviation of the prompts' lengths, over the mean (0)",
       TANDEM_SET(bench.load.input.spread, ParseNumber(text, 0, 10))},
      {"output-spread", kLoad, "F", "The same for the answers (0)",
       TANDEM_SET(bench.load.output.spread, ParseNumber(text, 0, 10))},
      {"max-input-tokens", kLoad, "N", "Cut longer prompts to this",
       TANDEM_SET(bench.load.input.max, ParseInteger(text, 1, kMaxTokens))},
      {"max-output-tokens", kLoad, "N", "Cut longer answers to this",
       TANDEM_SET(bench.load.output.max, ParseInteger(text, 1, kMaxTokens))},
      {"shared-prefix", kLoad, "N", "Leading tokens that a prompt shares with others (0)",
       TANDEM_SET(bench.load.shared_prefix, ParseInteger(text, 0, kMaxTokens))},
      {"prefixes", kLoad, "N", "How many different shared prefixes there are (1)",
       TANDEM_SET(bench.load.prefixes, ParseInteger(text, 1, kMostRequests))},
      {"replay", kLoad, "FILE", "Send the requests of a trace in Mooncake's format",
       TANDEM_SET(bench.load.replay, Verbatim(text))},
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
      {"url", kBench, "URL", "A server with OpenAI's API, instead of gRPC",
       TANDEM_SET(bench.url, loadgen::Url::Parse(text))},
      {"model", kBench, "NAME", "The model's name in the API (the first that the server lists)",
       TANDEM_SET(bench.model, Verbatim(text))},
      {"extra-body", kBench, "JSON", "Fields to add to each request; null removes one",
       TANDEM_SET(bench.extra_body, loadgen::ParseExtraBody(text))},
      {"timeout", kBench, "SECONDS", "A request that takes longer has failed (600)",
       TANDEM_SET(bench.timeout, ParseNumber(text, 0.001, kMostSeconds))},
      {"ttft-target", kBench, "MS", "Goodput's limit on the time to the first token",
       TANDEM_SET(bench.targets.ttft, ParseNumber(text, 0, kMostSeconds * 1000))},
      {"tpot-target", kBench, "MS", "Goodput's limit on the time per output token",
       TANDEM_SET(bench.targets.tpot, ParseNumber(text, 0, kMostSeconds * 1000))},
      {"price-input-hit", kBench, "USD", "For a million cached input tokens (0.14)",
       TANDEM_SET(bench.prices.tokens.input_hit, ParseNumber(text, 0, 1e6))},
      {"price-input-miss", kBench, "USD", "For a million other input tokens (0.55)",
       TANDEM_SET(bench.prices.tokens.input_miss, ParseNumber(text, 0, 1e6))},
      {"price-output", kBench, "USD", "For a million output tokens (2.19)",
       TANDEM_SET(bench.prices.tokens.output, ParseNumber(text, 0, 1e6))},
      {"device-hour-price", kBench, "USD", "What one of the server's devices costs",
       TANDEM_SET(bench.prices.device_hour, ParseNumber(text, 0, 1e6))},
      {"devices", kBench, "N", "How many it has (the ranks of a tandem router's workers)",
       TANDEM_SET(bench.prices.devices, ParseInteger(text, 1, 1'000'000))},
      {"json-file", kBench, "FILE", "Also write the report there, as JSON",
       TANDEM_SET(bench.json_file, Verbatim(text))},
      {"html-file", kBench, "FILE", "Also write it there, as a page with plots",
       TANDEM_SET(bench.html_file, Verbatim(text))},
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
    const char* fault = nullptr;
    if (replay && among({"rate", "arrival-spread", "input-tokens", "input-spread", "output-tokens",
                         "output-spread", "shared-prefix", "prefixes"})) {
      fault = "does not go with --replay; a trace takes --time-scale and --length-scale";
    } else if (!replay && among({"time-scale", "length-scale"})) {
      fault = "needs --replay";
    } else if (load.rates.empty() && among({"arrival-spread"})) {
      fault = "needs --rate";
    } else if (load.shared_prefix == 0 && among({"prefixes"})) {
      fault = "needs --shared-prefix";
    } else if (!options.prices.device_hour && among({"devices"})) {
      fault = "needs --device-hour-price";
    } else if (load.shared_prefix > load.input.mean && !replay && among({"shared-prefix"})) {
      fault = "is more than --input-tokens, which includes it";
    } else if (options.url && value.origin == "--server") {
      fault = "does not go with --url";
    } else if (options.url && options.url->origin.starts_with("http:") &&
               value.origin.starts_with("--tls-")) {
      fault = "needs a URL that begins with https://";
    }
    if (fault != nullptr) return InvalidArgument("{} {}", value.origin, fault);
  }
  if (load.concurrencies.size() > 1 && std::max(load.rates.size(), load.time_scales.size()) > 1) {
    return InvalidArgument("only one of --rate, --time-scale and --concurrency can be a list");
  }
  return CheckBenchFiles(options);
}

}  // namespace tandem::cli
