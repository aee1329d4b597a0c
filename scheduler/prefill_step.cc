#include "scheduler/prefill_step.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/token.h"
#include "scheduler/overlap.h"
#include "scheduler/prefill_fill.h"

namespace tandem::scheduler {
namespace {

// Plans are compared by their throughput, times this power of the speed of the oldest prompt that
// needs help. So twice its speed is worth 16% of the throughput, and 32 times its speed 58%.
constexpr double kSpeedExponent = 0.25;
// The search for the shortest step ends within 1/1024 of the budget.
constexpr int kSearchRounds = 10;
// Where contexts are long, a rank computes tokens for this many times as long as it spends on
// fetching and reading their context. More would be more efficient, but a short prompt waits for up
// to two steps.
constexpr double kUsefulPerOverhead = 2;
// Less waits for a rank or a prompt that is alone, so its chunks are longer.
constexpr double kUsefulPerOverheadAlone = 4;
// A prompt that is near its end gets this much more time than it needs, since others take some. The
// step may be longer by the same factor, if that saves the prompt another step.
constexpr double kEndSlack = 1.5;

// Each chunk pays for its whole context again. So where that is long, the budget grows until the
// tokens of the oldest prompts take a multiple of that time and of the fetch.
double Budget(std::span<const ReadyPrompt> prompts, const PrefillUnit& unit,
              const PrefillCosts& costs, StepShape shape) {
  const double usual = costs.Chunk(0, unit.chunk_tokens);
  const double helpers = shape.spread ? static_cast<double>(unit.free_pages.size()) : 1;
  const bool alone = unit.free_pages.size() == 1 || prompts.size() == 1;
  const double multiple = alone ? kUsefulPerOverheadAlone : kUsefulPerOverhead;
  // The oldest must have room for a token when short prompts have taken half.
  const double least = 2 * costs.Chunk(prompts[0].start, shape.spread ? kPageTokens : 1);
  double budget = std::max(usual, shape.micro_batches * least);
  for (const ReadyPrompt& prompt : prompts) {
    const double context = costs.Chunk(prompt.start, 0);
    const double fetch = std::max(context, shape.spread ? costs.fetch * prompt.start : 0);
    const double work = costs.Tokens(prompt.start, prompt.tokens);
    const double efficient = multiple * (context + fetch);
    const double to_end = kEndSlack * work / helpers;
    const double useful = to_end < kEndSlack * efficient ? to_end : efficient;
    budget = std::max(budget, shape.micro_batches * context + useful);
    // The prompts after one that fills most of the step get little of it.
    if (!shape.spread || work > usual * helpers / 2) break;
  }
  return budget;
}

FilledStep PlanWithShape(std::span<const ReadyPrompt> prompts, const PrefillUnit& unit,
                         const PrefillCosts& costs, StepShape shape) {
  const auto fill = [&](double limit, bool crowded) {
    return FillRanks(prompts, unit, costs, shape, limit, crowded);
  };
  double enough = Budget(prompts, unit, costs, shape);
  FilledStep best = fill(enough, /*crowded=*/false);
  if (!best.complete) return fill(enough, /*crowded=*/true);
  double too_little = 0;
  for (int round = 0; shape.spread && round < kSearchRounds; ++round) {
    const double limit = (too_little + enough) / 2;
    FilledStep shorter = fill(limit, /*crowded=*/false);
    (shorter.complete ? enough : too_little) = limit;
    if (shorter.complete) best = std::move(shorter);
  }
  return best;
}

// The step's estimated duration.
double Duration(const FilledStep& candidate, const PrefillUnit& unit, bool overlaps) {
  const PrefillCosts& costs = unit.costs;
  std::vector<int> tokens(unit.free_pages.size());
  for (const PrefillChunk& chunk : candidate.chunks) tokens[chunk.rank] += chunk.tokens;
  const double routed = costs.routed * std::reduce(tokens.begin(), tokens.end());
  const double compute = candidate.time + routed / static_cast<double>(tokens.size());
  const double exchange = costs.exchange * std::ranges::max(tokens);
  const double fetch = costs.fetch * kPageTokens * candidate.fetched_pages;
  return fetch + (overlaps ? std::max(compute * costs.overlap, exchange) : compute + exchange);
}

// `watched` is the prompt whose speed counts.
double Score(const FilledStep& candidate, const PrefillUnit& unit, bool overlaps, int watched) {
  double work = 0;
  // One token's worth keeps the score above 0 if the prompt gets no turn.
  double watched_work = unit.costs.token;
  for (const PrefillChunk& chunk : candidate.chunks) {
    const double own = unit.costs.Tokens(chunk.start, chunk.tokens);
    work += own + unit.costs.routed * chunk.tokens;
    if (chunk.prompt == watched) watched_work += own;
  }
  const double duration = Duration(candidate, unit, overlaps);
  return work / duration * std::pow(watched_work / duration, kSpeedExponent);
}

// The oldest prompt that does not end in this step, or else the oldest.
int OldestUnfinished(const FilledStep& candidate, std::span<const ReadyPrompt> prompts) {
  std::vector<int> done(prompts.size());
  for (const PrefillChunk& chunk : candidate.chunks) done[chunk.prompt] += chunk.tokens;
  for (int prompt = 0; prompt < std::ssize(prompts); ++prompt) {
    if (done[prompt] < prompts[prompt].tokens) return prompt;
  }
  return 0;
}

}  // namespace

PrefillStep PlanPrefillStep(std::span<const ReadyPrompt> prompts, const PrefillUnit& unit) {
  if (prompts.empty()) return {};
  const auto ranks = static_cast<int>(unit.free_pages.size());
  PrefillCosts costs = unit.costs;
  // A rank that is alone computes its tokens' experts itself.
  if (ranks == 1) costs.token += costs.routed;
  const auto may_overlap = [&](const FilledStep& candidate) {
    int tokens = 0;
    for (const PrefillChunk& chunk : candidate.chunks) tokens += chunk.tokens;
    return unit.overlap == Overlap::kOn ||
           (unit.overlap == Overlap::kAuto && ShouldOverlap(tokens, ranks));
  };

  FilledStep local = PlanWithShape(prompts, unit, costs, {});
  const int watched = OldestUnfinished(local, prompts);
  double best = Score(local, unit, may_overlap(local), watched);
  PrefillStep step{std::move(local.chunks)};
  for (const int micro_batches : {1, 2}) {
    const Overlap ruled_out = micro_batches == 1 ? Overlap::kOn : Overlap::kOff;
    if (ranks == 1 || unit.exchange_pages == 0 || unit.overlap == ruled_out ||
        unit.chunk_tokens < micro_batches * kPageTokens) {
      continue;
    }
    FilledStep spread = PlanWithShape(prompts, unit, costs, {true, micro_batches});
    if (spread.fetched_pages == 0 || (micro_batches == 2 && !may_overlap(spread))) continue;
    const double score = Score(spread, unit, micro_batches == 2, watched);
    if (score <= best) continue;
    best = score;
    step = {std::move(spread.chunks), micro_batches};
  }
  std::ranges::sort(step.chunks, {}, [](const PrefillChunk& chunk) {
    return std::tuple(chunk.micro_batch, chunk.prompt, chunk.start);
  });
  return step;
}

}  // namespace tandem::scheduler
