#include "scheduler/prefill_step.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/token.h"
#include "scheduler/overlap.h"

namespace tandem::scheduler {
namespace {

// A GEMM over fewer tokens waits for its weights, so spreading them would gain nothing.
constexpr int kMinSpreadTokens = 256;
// Spreading lets the oldest prompts finish first. That is worth this share of the throughput.
constexpr double kSpreadBonus = 1.25;
// The search for the shortest step ends within 1/1024 of the budget.
constexpr int kSearchRounds = 10;
// Keeps a chunk that fills the budget exactly from losing a token to rounding.
constexpr double kTolerance = 1 + 1e-9;

// One way to run a step.
struct Shape {
  bool spread = false;
  int micro_batches = 1;
};

struct Candidate {
  std::vector<PrefillChunk> chunks;
  bool complete = true;
  // The sums over the micro-batches of the slowest rank's time, and of the most pages fetched.
  double time = 0;
  int fetched_pages = 0;
};

// Fills the ranks with chunks, up to a limit on each rank's time.
class Filler {
 public:
  Filler(std::span<const ReadyPrompt> prompts, const PrefillUnit& unit, const PrefillCosts& costs,
         Shape shape)
      : prompts_(prompts), unit_(unit), costs_(costs), shape_(shape) {}

  // `limit` is for the whole step. With `fair`, short prompts go first.
  Candidate Fill(double limit, bool fair) {
    filled_ = {};
    next_.clear();
    for (const ReadyPrompt& prompt : prompts_) next_.push_back(prompt.start);
    free_pages_.assign(unit_.free_pages.begin(), unit_.free_pages.end());
    for (micro_batch_ = 0; micro_batch_ < shape_.micro_batches; ++micro_batch_) {
      ranks_.assign(unit_.free_pages.size(), {});
      progress_.assign(prompts_.size(), {});
      max_time_ = limit / shape_.micro_batches * kTolerance;
      max_tokens_ = unit_.chunk_tokens / shape_.micro_batches;
      if (fair) PlaceShortPrompts();
      PlaceByArrival();
      filled_.time += std::ranges::max(ranks_, {}, &Rank::time).time;
      filled_.fetched_pages += std::ranges::max(ranks_, {}, &Rank::exchanged).exchanged;
    }
    for (int prompt = 0; prompt < std::ssize(prompts_); ++prompt) {
      filled_.complete &= Left(prompt) == 0;
    }
    return std::move(filled_);
  }

 private:
  // Both of these are for one micro-batch.
  struct Rank {
    double time = 0;
    int tokens = 0;
    // Time that is kept for its own prompts, which come later in the order.
    double held = 0;
    // As PrefillUnit::exchange_pages counts them.
    int exchanged = 0;
  };
  struct Progress {
    // An index into the chunks, or -1.
    int last_chunk = -1;
    // Its part of the owner's `held` and `exchanged`.
    double held = 0;
    int exchanged = 0;
  };

  int ranks() const { return static_cast<int>(ranks_.size()); }
  int Left(int prompt) const {
    return prompts_[prompt].start + prompts_[prompt].tokens - next_[prompt];
  }
  double WorkLeft(int prompt) const { return costs_.Tokens(next_[prompt], Left(prompt)); }

  void PlaceShortPrompts() {
    std::vector<int> short_prompts;
    // Without spreading, a prompt waits only for those on its own rank.
    std::vector<double> longest(shape_.spread ? 1 : ranks());
    for (int prompt = 0; prompt < std::ssize(prompts_); ++prompt) {
      double& before = longest[shape_.spread ? 0 : prompts_[prompt].owner];
      if (Left(prompt) > 0 && 2 * WorkLeft(prompt) <= before) short_prompts.push_back(prompt);
      before = std::max(before, WorkLeft(prompt));
    }
    std::ranges::stable_sort(short_prompts, {}, [&](int prompt) { return WorkLeft(prompt); });
    const auto whole = std::pair(max_time_, max_tokens_);
    max_time_ /= 2;
    max_tokens_ /= 2;
    for (const int prompt : short_prompts) Place(prompt);
    std::tie(max_time_, max_tokens_) = whole;
  }

  void PlaceByArrival() {
    // A prompt can end only on its owner, so the owners of those that are likely to end in this
    // micro-batch keep time for them.
    double room = 0;
    for (const Rank& rank : ranks_) room += max_time_ - rank.time;
    for (int prompt = 0; shape_.spread && prompt < std::ssize(prompts_); ++prompt) {
      if (Left(prompt) == 0) continue;
      if (room -= WorkLeft(prompt); room < 0) break;
      progress_[prompt].held = costs_.Chunk(next_[prompt], Left(prompt));
      ranks_[prompts_[prompt].owner].held += progress_[prompt].held;
    }
    for (int prompt = 0; prompt < std::ssize(prompts_); ++prompt) {
      ranks_[prompts_[prompt].owner].held -= progress_[prompt].held;
      Place(prompt);
    }
  }

  // Other ranks take the earlier tokens and the owner the last, since it has their context already.
  void Place(int prompt) {
    const ReadyPrompt& ready = prompts_[prompt];
    const bool spreads = shape_.spread && ready.tokens > kMinSpreadTokens;
    while (spreads && next_[prompt] % kPageTokens == 0 &&
           TokensThatFit(prompt, ready.owner) < Left(prompt) && PlaceOnHelper(prompt)) {
    }
    int tokens = TokensThatFit(prompt, ready.owner);
    // Another rank can go on only from the beginning of a page.
    const int past_page = (next_[prompt] + tokens) % kPageTokens;
    const bool may_spread_later =
        ranks() > 1 && unit_.exchange_pages > 0 && ready.spread_end > next_[prompt];
    if (may_spread_later && tokens < Left(prompt) && tokens > past_page) tokens -= past_page;
    if (tokens > 0) Add(prompt, ready.owner, tokens);
  }

  // Gives a chunk to the rank that can take the most. Returns false if none can take a page.
  bool PlaceOnHelper(int prompt) {
    const ReadyPrompt& ready = prompts_[prompt];
    const int first_page = next_[prompt] / kPageTokens;
    Rank& owner = ranks_[ready.owner];
    int& counted = progress_[prompt].exchanged;
    const auto last_page = [&](int room) { return room / ranks() * ranks(); };
    const int wanted = std::min({ready.spread_end / kPageTokens,
                                 last_page(unit_.exchange_pages - owner.exchanged + counted)}) -
                       first_page;
    int best = -1;
    int best_pages = 0;
    for (int i = 1; i < ranks() && best_pages < wanted; ++i) {
      // The owner's neighbours come first, since they are likely to share its node.
      const int rank = (ready.owner + i) % ranks();
      const int pages =
          std::min({wanted, TokensThatFit(prompt, rank) / kPageTokens, free_pages_[rank],
                    last_page(unit_.exchange_pages - ranks_[rank].exchanged) - first_page});
      if (pages > best_pages) std::tie(best, best_pages) = std::pair(rank, pages);
    }
    if (best < 0) return false;
    const int exchanged = last_page(first_page + best_pages + ranks() - 1);
    free_pages_[best] -= best_pages;
    ranks_[best].exchanged += exchanged;
    owner.exchanged += exchanged - std::exchange(counted, exchanged);
    Add(prompt, best, best_pages * kPageTokens);
    return true;
  }

  // Null unless the prompt's last chunk is on this rank, where it can simply grow.
  PrefillChunk* ChunkToExtend(int prompt, int rank) {
    const int last = progress_[prompt].last_chunk;
    return last >= 0 && filled_.chunks[last].rank == rank ? &filled_.chunks[last] : nullptr;
  }

  int TokensThatFit(int prompt, int rank) {
    const Rank& load = ranks_[rank];
    const int most = std::min(Left(prompt), max_tokens_ - load.tokens);
    double time = max_time_ - load.time - (rank == prompts_[prompt].owner ? 0 : load.held);
    if (ChunkToExtend(prompt, rank) == nullptr) time -= costs_.Chunk(next_[prompt], 0);
    if (most <= 0 || time <= 0) return 0;
    // The positive root of PrefillCosts::Tokens(start, n) = time.
    const double first = costs_.token + costs_.pair * next_[prompt];
    const double tokens = 2 * time / (first + std::sqrt(first * first + 2 * costs_.pair * time));
    return static_cast<int>(std::min<double>(most, tokens));
  }

  void Add(int prompt, int rank, int tokens) {
    const int start = std::exchange(next_[prompt], next_[prompt] + tokens);
    ranks_[rank].tokens += tokens;
    if (PrefillChunk* chunk = ChunkToExtend(prompt, rank)) {
      chunk->tokens += tokens;
      ranks_[rank].time += costs_.Tokens(start, tokens);
      return;
    }
    progress_[prompt].last_chunk = static_cast<int>(filled_.chunks.size());
    filled_.chunks.push_back({prompt, rank, micro_batch_, start, tokens});
    ranks_[rank].time += costs_.Chunk(start, tokens);
  }

  const std::span<const ReadyPrompt> prompts_;
  const PrefillUnit& unit_;
  const PrefillCosts& costs_;
  const Shape shape_;

  Candidate filled_;
  // The next position of each prompt, and the pages that each rank has left.
  std::vector<int> next_;
  std::vector<int> free_pages_;
  int micro_batch_ = 0;
  double max_time_ = 0;
  int max_tokens_ = 0;
  std::vector<Rank> ranks_;
  std::vector<Progress> progress_;
};

// Each chunk pays for its whole context again. So where that is long, the budget grows until the
// oldest prompt's tokens take at least twice that time, and as long as that time and the fetch.
double Budget(const ReadyPrompt& oldest, const PrefillUnit& unit, const PrefillCosts& costs,
              Shape shape) {
  const double fetch = shape.spread ? costs.fetch : 0;
  const double again = oldest.start * (costs.context + std::max(costs.context, fetch));
  // It must also have room for a token when short prompts have taken half.
  const double least = std::max(costs.Chunk(oldest.start, 0) + again,
                                2 * costs.Chunk(oldest.start, shape.spread ? kPageTokens : 1));
  return std::max(costs.Chunk(0, unit.chunk_tokens), shape.micro_batches * least);
}

Candidate PlanWithShape(std::span<const ReadyPrompt> prompts, const PrefillUnit& unit,
                        const PrefillCosts& costs, Shape shape) {
  Filler filler(prompts, unit, costs, shape);
  double enough = Budget(prompts[0], unit, costs, shape);
  Candidate best = filler.Fill(enough, /*fair=*/false);
  if (!best.complete) return filler.Fill(enough, /*fair=*/true);
  double too_little = 0;
  for (int round = 0; shape.spread && round < kSearchRounds; ++round) {
    const double limit = (too_little + enough) / 2;
    Candidate shorter = filler.Fill(limit, /*fair=*/false);
    (shorter.complete ? enough : too_little) = limit;
    if (shorter.complete) best = std::move(shorter);
  }
  return best;
}

// The step's useful work, divided by its time.
double Throughput(const Candidate& candidate, const PrefillUnit& unit, bool overlaps) {
  const PrefillCosts& costs = unit.costs;
  std::vector<int> tokens(unit.free_pages.size());
  double work = 0;
  for (const PrefillChunk& chunk : candidate.chunks) {
    tokens[chunk.rank] += chunk.tokens;
    work += costs.Tokens(chunk.start, chunk.tokens);
  }
  const double routed = costs.routed * std::reduce(tokens.begin(), tokens.end());
  const double compute = candidate.time + routed / static_cast<double>(tokens.size());
  const double exchange = costs.exchange * std::ranges::max(tokens);
  const double fetch = costs.fetch * kPageTokens * candidate.fetched_pages;
  return (work + routed) / (fetch + (overlaps ? std::max(compute, exchange) : compute + exchange));
}

}  // namespace

PrefillStep PlanPrefillStep(std::span<const ReadyPrompt> prompts, const PrefillUnit& unit) {
  if (prompts.empty()) return {};
  const auto ranks = static_cast<int>(unit.free_pages.size());
  PrefillCosts costs = unit.costs;
  // A rank that is alone computes its tokens' experts itself.
  if (ranks == 1) costs.token += costs.routed;
  const auto may_overlap = [&](const Candidate& candidate) {
    int tokens = 0;
    for (const PrefillChunk& chunk : candidate.chunks) tokens += chunk.tokens;
    return unit.overlap == Overlap::kOn ||
           (unit.overlap == Overlap::kAuto && ShouldOverlap(tokens, ranks));
  };

  Candidate local = PlanWithShape(prompts, unit, costs, {});
  double best = Throughput(local, unit, may_overlap(local));
  PrefillStep step{std::move(local.chunks)};
  for (const int micro_batches : {1, 2}) {
    const Overlap ruled_out = micro_batches == 1 ? Overlap::kOn : Overlap::kOff;
    if (ranks == 1 || unit.exchange_pages == 0 || unit.overlap == ruled_out ||
        unit.chunk_tokens < micro_batches * kPageTokens) {
      continue;
    }
    Candidate spread = PlanWithShape(prompts, unit, costs, {true, micro_batches});
    if (spread.fetched_pages == 0 || (micro_batches == 2 && !may_overlap(spread))) continue;
    const double throughput = kSpreadBonus * Throughput(spread, unit, micro_batches == 2);
    if (throughput <= best) continue;
    best = throughput;
    step = {std::move(spread.chunks), micro_batches};
  }
  std::ranges::sort(step.chunks, {}, [](const PrefillChunk& chunk) {
    return std::tuple(chunk.micro_batch, chunk.prompt, chunk.start);
  });
  return step;
}

}  // namespace tandem::scheduler
