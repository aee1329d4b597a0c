#include "kernels/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/logit_edits.h"
#include "kernels/logit_row.h"
#include "kernels/noise.h"

namespace tandem::kernels {
namespace {

// The few tokens within this many nats of the best one usually decide top-p, without a sum over the
// whole row.
constexpr float kHeadNats = 6;

float MinPFloor(const LogitRow& row, float min_p, float scale) {
  if (!(min_p > 0)) return LogitRow::kNoFloor;
  const double floor = row.max() + PortableLog(min_p) / scale;
  return static_cast<float>(std::clamp<double>(floor, LogitRow::kNoFloor, row.max()));
}

Token DrawFiltered(LogitRow& row, std::span<const float> logits, const SampleRequest& request) {
  const SamplingParams& params = request.params;
  const GumbelNoise noise(params.seed, params.choice, request.position);
  const float scale = std::clamp(1 / params.temperature, 1e-30F, 1e30F);
  const bool cuts = params.top_k > 0 && params.top_k < std::ssize(logits);
  const float top_k_floor = cuts ? row.KthLargest(params.top_k) : LogitRow::kNoFloor;
  Token token = row.Draw(std::max(top_k_floor, MinPFloor(row, params.min_p, scale)), scale, noise);

  // Top-p keeps a token if the tokens above it weigh less than p. If it keeps the winner, that
  // token has also beaten all others that it keeps. Otherwise the winner and all tokens below it
  // are ruled out, which halves the mass on average, and the same noise picks again among the rest.
  double head = 0;
  double total = 0;
  while (params.top_p < 1 && logits[token] < row.max()) {
    const float above = std::nextafter(logits[token], row.max());
    const double needed = row.Mass(above, scale) / std::max(params.top_p, 1e-30F);
    if (head == 0) head = row.Mass(std::max(top_k_floor, row.max() - kHeadNats / scale), scale);
    if (needed < head) break;
    if (total == 0) total = row.Mass(top_k_floor, scale);
    if (needed < total) break;
    token = row.Draw(above, scale, noise);
  }
  return token;
}

Token ChooseToken(LogitRow& row, std::span<const float> logits, const SampleRequest& request) {
  if (!row.AnyPossible()) return FirstAllowed(request.mask, logits.size());
  return request.params.temperature > 0 ? DrawFiltered(row, logits, request) : row.Greedy();
}

void SetLogprobs(LogitRow& row, std::span<const float> logits, int top, Sampled& result) {
  result.logprob = kLowestLogprob;
  if (!row.AnyPossible()) return;
  const double log_mass = PortableLog(row.Mass(LogitRow::kNoFloor, 1));
  const auto logprob = [&](double logit) {
    const double value = logit - row.max() - log_mass;
    return value > kLowestLogprob ? static_cast<float>(value) : kLowestLogprob;
  };
  if (result.token < std::ssize(logits)) result.logprob = logprob(logits[result.token]);
  row.Best(top, result.top);
  for (TokenLogprob& entry : result.top) entry.logprob = logprob(entry.logprob);
}

}  // namespace

void SampleRow(std::span<float> logits, const SampleRequest& request, Sampled& result) {
  thread_local LogitRow row;
  thread_local std::vector<float> copy;
  const bool scores = request.top_logprobs >= 0;
  const bool edits = EditsLogits(request);
  result.token = request.forced;
  result.logprob = 0;
  result.top.clear();
  result.has_nan = std::isnan(logits[0]);
  if (request.forced < 0) {
    std::span<float> edited = logits;
    if (scores && edits) {
      copy.assign(logits.begin(), logits.end());
      edited = copy;
    }
    EditLogits(request, edited);
    row.Scan(edited);
    result.token = ChooseToken(row, edited, request);
  }
  if (!scores) return;
  if (request.forced >= 0 || edits) row.Scan(logits);
  SetLogprobs(row, logits, request.top_logprobs, result);
}

}  // namespace tandem::kernels
