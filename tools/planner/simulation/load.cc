#include "tools/planner/simulation/load.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace tandem::planner {
namespace {

// Hits are whole pages, so what one prompt loses to rounding goes to the next.
void GiveHits(Load& load, double hit_ratio) {
  double owed = 0;
  for (TimedRequest& request : load) {
    owed += hit_ratio * request.input;
    const int pages = static_cast<int>(owed / kPageTokens);
    request.given_hits = std::min(pages, PagesFor(request.input) - 1) * kPageTokens;
    owed -= pages * kPageTokens;
  }
}

// Draws log-normal lengths, and then scales them so that even a small sample has the right mean.
std::vector<int> DrawLengths(Lengths lengths, int max, int count, std::mt19937_64& random) {
  std::lognormal_distribution<double> draw;
  const double deviation = std::sqrt(std::log1p(lengths.spread * lengths.spread));
  std::vector<double> factors(count);
  double sum = 0;
  for (double& factor : factors) sum += factor = std::pow(draw(random), deviation);
  std::vector<int> drawn;
  drawn.reserve(count);
  for (const double factor : factors) {
    const double length = std::round(lengths.mean * factor * count / sum);
    drawn.push_back(static_cast<int>(std::clamp<double>(length, 1, max)));
  }
  return drawn;
}

}  // namespace

Load TraceLoad(std::span<const tools::TraceRequest> trace, std::optional<double> hit_ratio) {
  absl::flat_hash_map<int64_t, Token> tokens;
  Load load;
  load.reserve(trace.size());
  for (const tools::TraceRequest& line : trace) {
    TimedRequest& request = load.emplace_back(
        TimedRequest{line.time, line.input_length, std::max(line.output_length, 1)});
    if (hit_ratio) continue;
    for (const int64_t id : line.hash_ids) {
      request.blocks.push_back(
          tokens.try_emplace(id, static_cast<Token>(tokens.size())).first->second);
    }
  }
  if (hit_ratio) GiveHits(load, *hit_ratio);
  return load;
}

Load DrawnLoad(Lengths input, Lengths output, double hit_ratio, int max_length, int count) {
  std::mt19937_64 random;
  const std::vector<int> inputs = DrawLengths(input, max_length - 1, count, random);
  const std::vector<int> outputs = DrawLengths(output, max_length - 1, count, random);
  std::exponential_distribution<double> gap;
  Load load;
  load.reserve(count);
  for (int i = 0; i < count; ++i) {
    load.push_back({.time = i == 0 ? 0 : load.back().time + gap(random),
                    .input = inputs[i],
                    .output = std::min(outputs[i], max_length - inputs[i])});
  }
  GiveHits(load, hit_ratio);
  const double rate = RateOf(load).value_or(1);
  return Stretched(std::move(load), rate);
}

std::optional<double> RateOf(const Load& load) {
  const double seconds = load.back().time - load.front().time;
  if (seconds <= 0) return std::nullopt;
  return static_cast<double>(load.size() - 1) / seconds;
}

Load Stretched(Load load, double factor) {
  for (TimedRequest& request : load) request.time *= factor;
  return load;
}

Load Repeated(const Load& load, size_t count) {
  // One mean gap lies between two copies, so the rate stays the same.
  const std::optional<double> rate = RateOf(load);
  const double period = rate ? static_cast<double>(load.size()) / *rate : 0;
  Load repeated;
  repeated.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const auto round = static_cast<int>(i / load.size());
    TimedRequest& request = repeated.emplace_back(load[i % load.size()]);
    request.time += round * period;
    request.copy += round * (load.back().copy + 1);
  }
  return repeated;
}

Workload WorkloadOf(const Load& load) {
  // A tree of the prefixes: by a node and a block, the next node. Each copy has a root.
  absl::flat_hash_map<std::pair<int64_t, Token>, int64_t> children;
  std::vector<Request> requests;
  requests.reserve(load.size());
  for (const TimedRequest& request : load) {
    int64_t node = -1 - request.copy;
    int known = request.given_hits;
    for (const Token block : request.blocks) {
      const auto [child, added] = children.try_emplace({node, block}, std::ssize(children));
      if (!added) known += tools::kTraceBlockTokens;
      node = child->second;
    }
    // Hits are whole pages, and the last token is always computed.
    const int cached = std::min(known, request.input - 1) / kPageTokens * kPageTokens;
    requests.push_back({1.0 * request.input, 1.0 * cached, 1.0 * request.output});
  }
  return ObservedWorkload(requests);
}

int LongestRequest(const Load& load) {
  int longest = 0;
  for (const TimedRequest& request : load) {
    longest = std::max(longest, request.input + request.output);
  }
  return longest;
}

}  // namespace tandem::planner
