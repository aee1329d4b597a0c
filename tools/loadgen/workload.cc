#include "tools/loadgen/workload.h"

#include <absl/strings/str_join.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

namespace tandem::loadgen {
namespace {

enum class Purpose : uint64_t { kRun, kOwnText, kSharedText, kLengths, kArrivals, kPrefixes };

uint64_t Derive(uint64_t seed, Purpose purpose, uint64_t number = 0) {
  const std::array<uint64_t, 3> words = {seed, static_cast<uint64_t>(purpose), number};
  return XXH3_64bits(words.data(), sizeof words);
}

int Tokens(double length, int max) {
  return static_cast<int>(std::clamp<double>(std::round(length), 1, max));
}

// Lengths are log-normal, which is never negative and has the long tail of real traffic.
int DrawLength(const Lengths& lengths, std::mt19937_64& random) {
  const double variance = std::log1p(lengths.spread * lengths.spread);
  const double normal = std::normal_distribution<double>()(random);
  return Tokens(lengths.mean * std::exp(normal * std::sqrt(variance) - variance / 2), lengths.max);
}

// Gaps follow a gamma distribution with mean 1. With a spread of 1, arrivals are a Poisson process.
double DrawGap(double spread, std::mt19937_64& random) {
  const double variance = spread * spread;
  return variance < 1e-12 ? 1 : std::gamma_distribution<double>(1 / variance, variance)(random);
}

RequestSource SyntheticSource(const LoadOptions& load, const LoadLevel& level, uint64_t seed,
                              uint64_t text_seed) {
  // Each quantity has its own generator, so that changing one flag does not change the other draws.
  return [=, lengths = std::mt19937_64(Derive(seed, Purpose::kLengths)),
          arrivals = std::mt19937_64(Derive(seed, Purpose::kArrivals)),
          prefixes = std::mt19937_64(Derive(seed, Purpose::kPrefixes)), time = 0.0,
          index = uint64_t{0}]() mutable {
    PlannedRequest request{.time = time,
                           .input_tokens = DrawLength(load.input, lengths),
                           .output_tokens = DrawLength(load.output, lengths)};
    request.segments = {
        {Derive(text_seed, Purpose::kSharedText, prefixes() % load.prefixes), load.shared_prefix},
        {Derive(text_seed, Purpose::kOwnText, index++), request.input_tokens}};
    if (level.rate) time += DrawGap(load.arrival_spread, arrivals) / *level.rate;
    return request;
  };
}

RequestSource TraceSource(const LoadOptions& load, std::span<const tools::TraceRequest> trace,
                          const LoadLevel& level, uint64_t text_seed) {
  return [=, index = size_t{0}]() mutable -> std::optional<PlannedRequest> {
    if (index == trace.size()) return std::nullopt;
    const tools::TraceRequest& line = trace[index++];
    const double scale = load.length_scale;
    PlannedRequest request{.time = line.time * *level.time_scale,
                           .input_tokens = Tokens(line.input_length * scale, load.input.max),
                           .output_tokens = Tokens(line.output_length * scale, load.output.max)};
    double end = 0;
    for (const int64_t id : line.hash_ids) {
      end += tools::kTraceBlockTokens;
      request.segments.push_back(
          {Derive(text_seed, Purpose::kSharedText, id), Tokens(end * scale, kMaxTokens)});
    }
    if (line.hash_ids.empty()) {
      request.segments = {{Derive(text_seed, Purpose::kOwnText, index), request.input_tokens}};
    }
    return request;
  };
}

template <typename T>
std::optional<T> ValueOfRun(const std::vector<T>& values, size_t run) {
  if (values.empty()) return std::nullopt;
  return values[std::min(run, values.size() - 1)];
}

}  // namespace

std::string LoadLevel::ToString() const {
  std::vector<std::string> parts;
  if (rate) parts.push_back(fmt::format("rate {:g}/s", *rate));
  if (time_scale) parts.push_back(fmt::format("time scale {:g}", *time_scale));
  if (concurrency) parts.push_back(fmt::format("concurrency {}", *concurrency));
  return absl::StrJoin(parts, ", ");
}

std::vector<LoadLevel> LoadLevels(const LoadOptions& load) {
  std::vector<LoadLevel> levels(
      std::max({size_t{1}, load.rates.size(), load.concurrencies.size(), load.time_scales.size()}));
  for (size_t run = 0; run < levels.size(); ++run) {
    LoadLevel& level = levels[run];
    level.rate = ValueOfRun(load.rates, run);
    level.concurrency = ValueOfRun(load.concurrencies, run);
    if (!load.replay.empty()) level.time_scale = ValueOfRun(load.time_scales, run).value_or(1);
    if (!level.open_loop() && !level.concurrency) level.concurrency = 1;
  }
  return levels;
}

RequestSource MakeRequestSource(const LoadOptions& load, std::span<const tools::TraceRequest> trace,
                                const LoadLevel& level, uint64_t seed, int run) {
  const uint64_t text_seed = Derive(seed, Purpose::kRun, run);
  return trace.empty() ? SyntheticSource(load, level, seed, text_seed)
                       : TraceSource(load, trace, level, text_seed);
}

}  // namespace tandem::loadgen
