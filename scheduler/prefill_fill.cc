#include "scheduler/prefill_fill.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "base/token.h"

namespace tandem::scheduler {
namespace {

// A GEMM over fewer tokens waits for its weights, so spreading them would gain nothing.
constexpr int kMinSpreadTokens = 256;
// Short prompts are cut into pieces of at least this many tokens.
constexpr int kMinPieceTokens = 512;
// Keeps a chunk that fills the budget exactly from losing a token to rounding.
constexpr double kTolerance = 1 + 1e-9;

class Filler {
 public:
  Filler(std::span<const ReadyPrompt> prompts, const PrefillUnit& unit, const PrefillCosts& costs,
         StepShape shape, bool crowded)
      : prompts_(prompts), unit_(unit), costs_(costs), shape_(shape), crowded_(crowded) {}

  FilledStep Fill(double limit) && {
    for (const ReadyPrompt& prompt : prompts_) next_.push_back(prompt.start);
    free_pages_.assign(unit_.free_pages.begin(), unit_.free_pages.end());
    for (micro_batch_ = 0; micro_batch_ < shape_.micro_batches; ++micro_batch_) {
      ranks_.assign(unit_.free_pages.size(), {});
      progress_.assign(prompts_.size(), {});
      max_time_ = limit / shape_.micro_batches * kTolerance;
      max_tokens_ = unit_.chunk_tokens / shape_.micro_batches;
      if (crowded_) shape_.spread ? PlaceShortPromptsOfUnit() : PlaceShortPromptsOfRanks();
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

  // The prompts that go first, shortest first. Without spreading, a prompt waits only for those on
  // its own rank. With it, the limit is lower, or most prompts would pass a long one.
  std::vector<int> ShortPrompts() const {
    std::vector<int> found;
    std::vector<double> longest(shape_.spread ? 1 : ranks());
    for (int prompt = 0; prompt < std::ssize(prompts_); ++prompt) {
      double& before = longest[shape_.spread ? 0 : prompts_[prompt].owner];
      const double work = WorkLeft(prompt);
      const bool needs_steps = shape_.spread && 2 * work > max_time_ * shape_.micro_batches;
      if (Left(prompt) > 0 && 2 * work * (needs_steps ? ranks() : 1) <= before) {
        found.push_back(prompt);
      }
      before = std::max(before, work);
    }
    std::ranges::stable_sort(found, {}, [&](int prompt) { return WorkLeft(prompt); });
    return found;
  }

  void PlaceInHalfOfEachRank(int prompt) {
    const auto whole = std::pair(max_time_, max_tokens_);
    max_time_ /= 2;
    max_tokens_ /= 2;
    Place(prompt);
    std::tie(max_time_, max_tokens_) = whole;
  }

  void PlaceShortPromptsOfRanks() {
    for (const int prompt : ShortPrompts()) PlaceInHalfOfEachRank(prompt);
  }

  // Short prompts get half of the unit's time, and at most half of that of the oldest's owner.
  void PlaceShortPromptsOfUnit() {
    const std::vector<int> found = ShortPrompts();
    double room = ranks() * max_time_ / 2;
    double tokens = 0;
    size_t whole = 0;
    for (; whole < found.size(); ++whole) {
      if (room -= costs_.Chunk(next_[found[whole]], Left(found[whole])); room < 0) break;
      tokens += Left(found[whole]);
    }
    // An all-to-all lasts as long as the rank with the most tokens needs. These prompts have far
    // more tokens for their time than a long one, so they are cut into equal pieces.
    const int piece = std::max(kMinPieceTokens, static_cast<int>(tokens / ranks()));
    const int reserved = prompts_[0].owner;
    ranks_[reserved].held = max_time_;
    for (const int prompt : std::span(found).first(whole)) {
      // With a long cached prefix, fetching that would cost more than the cut saves.
      const bool is_cut = prompts_[prompt].start < prompts_[prompt].tokens;
      while (is_cut && Left(prompt) > piece + piece / 2 && PlaceOnHelper(prompt, piece)) {
      }
      if (prompts_[prompt].owner == reserved) {
        PlaceInHalfOfEachRank(prompt);
      } else {
        Place(prompt);
      }
    }
    ranks_[reserved].held = 0;
    if (whole < found.size()) PlaceInHalfOfEachRank(found[whole]);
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
    if (Left(prompt) == 0) return;
    const ReadyPrompt& ready = prompts_[prompt];
    while (shape_.spread && TokensThatFit(prompt, ready.owner) < Left(prompt) &&
           PlaceOnHelper(prompt, Left(prompt))) {
    }
    int tokens = TokensThatFit(prompt, ready.owner);
    if (tokens < Left(prompt)) {
      // Another rank can go on only from the beginning of a page.
      const int past_page = (next_[prompt] + tokens) % kPageTokens;
      const bool may_spread_later =
          ranks() > 1 && unit_.exchange_pages > 0 && ready.spread_end > next_[prompt];
      if (may_spread_later && tokens > past_page) tokens -= past_page;
      // Other prompts can make better use of the time.
      if (shape_.spread && prompt > 0 && !IsWorthAChunk(prompt, ready.owner, tokens)) return;
    }
    if (tokens > 0) Add(prompt, ready.owner, tokens);
  }

  // Whether these tokens take longer than the context that their chunk must read again. That
  // matters only if other prompts could use the time, and if a longer chunk is allowed at all.
  bool IsWorthAChunk(int prompt, int rank, int tokens) {
    return !crowded_ || prompts_.size() == 1 || tokens + kPageTokens > max_tokens_ ||
           ChunkToExtend(prompt, rank) != nullptr ||
           costs_.Tokens(next_[prompt], tokens) >= costs_.Chunk(next_[prompt], 0);
  }

  // Gives up to `max_tokens` to the other rank with the most time left. Returns false if no rank
  // can take a chunk that is worth it.
  bool PlaceOnHelper(int prompt, int max_tokens) {
    const ReadyPrompt& ready = prompts_[prompt];
    if (ready.tokens <= kMinSpreadTokens || next_[prompt] % kPageTokens != 0) return false;
    const int first_page = next_[prompt] / kPageTokens;
    Rank& owner = ranks_[ready.owner];
    int& counted = progress_[prompt].exchanged;
    const auto pages_within = [&](int exchanged) {
      return (unit_.exchange_pages - exchanged) / ranks() * ranks() - first_page;
    };
    const int wanted =
        std::min({max_tokens / kPageTokens, ready.spread_end / kPageTokens - first_page,
                  pages_within(owner.exchanged - counted)});
    if (wanted <= 0) return false;
    // A rank with more than this cannot receive another page's context.
    const int most_exchanged = unit_.exchange_pages - RoundUpToRanks(first_page + 1);
    int best = -1;
    double least = max_time_;
    // The owner's neighbours come first, since they are likely to share its node.
    for (int i = 1, rank = ready.owner; i < ranks(); ++i) {
      if (++rank == ranks()) rank = 0;
      const Rank& load = ranks_[rank];
      if (load.time + load.held < least && load.exchanged <= most_exchanged &&
          free_pages_[rank] > 0 && load.tokens + kPageTokens <= max_tokens_) {
        best = rank;
        least = load.time + load.held;
      }
    }
    if (best < 0) return false;
    const int pages = std::min({wanted, TokensThatFit(prompt, best) / kPageTokens,
                                free_pages_[best], pages_within(ranks_[best].exchanged)});
    if (pages == 0 || !IsWorthAChunk(prompt, best, pages * kPageTokens)) return false;
    const int exchanged = RoundUpToRanks(first_page + pages);
    free_pages_[best] -= pages;
    ranks_[best].exchanged += exchanged;
    owner.exchanged += exchanged - std::exchange(counted, exchanged);
    Add(prompt, best, pages * kPageTokens);
    return true;
  }

  int RoundUpToRanks(int pages) const { return (pages + ranks() - 1) / ranks() * ranks(); }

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
  const StepShape shape_;
  const bool crowded_;

  FilledStep filled_;
  // The next position of each prompt, and the pages that each rank has left.
  std::vector<int> next_;
  std::vector<int> free_pages_;
  int micro_batch_ = 0;
  double max_time_ = 0;
  int max_tokens_ = 0;
  std::vector<Rank> ranks_;
  std::vector<Progress> progress_;
};

}  // namespace

FilledStep FillRanks(std::span<const ReadyPrompt> prompts, const PrefillUnit& unit,
                     const PrefillCosts& costs, StepShape shape, double limit, bool crowded) {
  return Filler(prompts, unit, costs, shape, crowded).Fill(limit);
}

}  // namespace tandem::scheduler
