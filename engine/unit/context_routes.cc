#include "engine/unit/context_routes.h"

#include <algorithm>

namespace tandem::engine {
namespace {

struct PageHolder {
  int rank;
  // Only known on that rank.
  PageId page{};
};

// One prompt in one micro-batch.
struct PromptPages {
  // For each page up to the end of the last chunk that the owner does not compute.
  std::vector<PageHolder> holders;
  // [ranks]: how many of the leading pages each needs.
  std::vector<int> needed;
};

std::vector<PromptPages> FindPages(const StepInput& input, int micro_batch, PagesWanted wanted,
                                   int rank, int ranks) {
  const SpreadStep& step = *input.spread;
  std::vector<PromptPages> prompts(step.prompts.size());
  auto next_sequence = input.sequences.begin();
  for (const scheduler::PrefillChunk& chunk : step.plan.chunks) {
    const SequenceInput* sequence = chunk.rank == rank ? &*next_sequence++ : nullptr;
    const SpreadPrompt& prompt = step.prompts[chunk.prompt];
    if (chunk.micro_batch != micro_batch || chunk.rank == prompt.owner) continue;
    auto& [holders, needed] = prompts[chunk.prompt];
    const int first = chunk.start / kPageTokens;
    const int end = chunk.end() / kPageTokens;
    for (auto page = static_cast<int>(holders.size()); page < first; ++page) {
      holders.push_back({prompt.owner, prompt.owner == rank ? prompt.block_table[page] : PageId()});
    }
    for (int page = first; page < end; ++page) {
      holders.push_back({chunk.rank, sequence ? sequence->block_table[page - first] : PageId()});
    }
    needed.resize(ranks);
    needed[prompt.owner] = end;
    if (wanted == PagesWanted::kForAttention) needed[chunk.rank] = end;
  }
  return prompts;
}

}  // namespace

ContextRoutes RouteContext(const StepInput& input, int micro_batch, PagesWanted wanted, int rank,
                           int ranks) {
  using enum ContextRoutes::Area;
  using Place = ContextRoutes::Place;
  ContextRoutes routes{.first_hop = std::vector<int>(ranks), .second_hop = std::vector<int>(ranks)};
  // The records that this rank has received from each rank, in each hop.
  std::vector<int> first_received(ranks);
  std::vector<int> second_received(ranks);
  const std::vector<PromptPages> prompts = FindPages(input, micro_batch, wanted, rank, ranks);
  int context_pages = 0;
  for (size_t index = 0; index < prompts.size(); ++index) {
    const auto& [holders, needed] = prompts[index];
    const SpreadPrompt& prompt = input.spread->prompts[index];
    const int context_start = routes.context_start.emplace_back(context_pages);
    if (holders.empty()) continue;
    routes.any = true;
    if (prompt.owner != rank) context_pages += needed[rank];

    for (int page = 0; page < std::ssize(holders); ++page) {
      const PageHolder& holder = holders[page];
      const int relay = page % ranks;
      const auto is_sent_to = [&](int to) { return to != holder.rank && page < needed[to]; };
      const Place held{kCache, static_cast<int>(holder.page)};
      const Place own = prompt.owner == rank
                            ? Place{kCache, static_cast<int>(prompt.block_table[page])}
                            : Place{kContext, context_start + page};
      // A rank's own chunk is part of its context too.
      if (holder.rank == rank && prompt.owner != rank && page < needed[rank]) {
        routes.moves[0].push_back({held, own});
      }
      // With kForAttention, the rank of the last chunk needs all pages.
      if (holder.rank == prompt.owner && wanted == PagesWanted::kForOwners) continue;

      if (relay != rank) {
        if (holder.rank == rank) {
          routes.moves[0].push_back({held, {kSend, routes.first_hop[relay]++, relay}});
        }
        if (is_sent_to(rank)) {
          routes.moves[2].push_back({{kSecondHop, second_received[relay]++, relay}, own});
        }
        continue;
      }
      const Place here =
          holder.rank == rank ? held : Place{kFirstHop, first_received[holder.rank]++, holder.rank};
      for (int to = 0; to < ranks; ++to) {
        if (!is_sent_to(to)) continue;
        routes.moves[1].push_back(
            {here, to == rank ? own : Place{kSend, routes.second_hop[to]++, to}});
      }
    }
  }
  return routes;
}

}  // namespace tandem::engine
