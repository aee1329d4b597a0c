#include "scheduler/prefix_index.h"

#include <algorithm>

namespace tandem::scheduler {

void PrefixIndex::Add(int rank, PageTag tag) {
  Holders& holders = holders_[tag];
  auto* place = std::ranges::lower_bound(holders, rank, {}, &Holder::rank);
  if (place == holders.end() || place->rank != rank) place = holders.insert(place, {rank, 0});
  ++place->count;
}

void PrefixIndex::Remove(int rank, PageTag tag) {
  const auto found = holders_.find(tag);
  if (found == holders_.end()) return;
  Holders& holders = found->second;
  auto* place = std::ranges::lower_bound(holders, rank, {}, &Holder::rank);
  if (place != holders.end() && place->rank == rank && --place->count == 0) holders.erase(place);
  if (holders.empty()) holders_.erase(found);
}

void PrefixIndex::RemoveRanks(std::span<const int> ranks) {
  if (ranks.empty()) return;
  const auto leaves = [&](const Holder& holder) {
    return std::ranges::count(ranks, holder.rank) > 0;
  };
  for (auto next = holders_.begin(); next != holders_.end();) {
    const auto entry = next++;
    Holders& holders = entry->second;
    holders.erase(std::remove_if(holders.begin(), holders.end(), leaves), holders.end());
    if (holders.empty()) holders_.erase(entry);
  }
}

int PrefixIndex::Count(int rank, PageTag tag) const {
  const auto found = holders_.find(tag);
  if (found == holders_.end()) return 0;
  const auto* place = std::ranges::lower_bound(found->second, rank, {}, &Holder::rank);
  return place != found->second.end() && place->rank == rank ? place->count : 0;
}

void PrefixIndex::Match(std::span<const PageTag> tags, std::span<int> pages) const {
  std::ranges::fill(pages, 0);
  for (const PageTag tag : tags) holders_.prefetch(tag);
  // A page's holders are among those of the page before, so an earlier page's list adds ranks
  // only if it is longer. The holders of a common prefix are thus read once, not once for each
  // page.
  size_t longest = 0;
  for (int count = static_cast<int>(tags.size()); count > 0; --count) {
    const auto found = holders_.find(tags[count - 1]);
    if (found == holders_.end() || found->second.size() <= longest) continue;
    longest = found->second.size();
    for (const Holder& holder : found->second)
      pages[holder.rank] = std::max(pages[holder.rank], count);
  }
}

}  // namespace tandem::scheduler
