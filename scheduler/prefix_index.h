#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <span>

#include "base/page_tags.h"

namespace tandem::scheduler {

// Maps the hash of each KV page to the ranks that hold the page. Ranks are numbered densely from 0.
// Entries are reference-counted: a rank holds a tag until the tag has been removed as often as it
// was added. Not thread-safe.
class PrefixIndex {
 public:
  void Add(int rank, PageTag tag);
  void Remove(int rank, PageTag tag);
  // Forgets all that these ranks hold.
  void RemoveRanks(std::span<const int> ranks);

  // The reference count, or 0 if the rank does not hold the tag.
  int Count(int rank, PageTag tag) const;

  // Longest-prefix match: sets pages[rank] to the number of a prompt's leading `tags` that the rank
  // holds. It assumes that a rank which holds a page also holds the pages before it.
  void Match(std::span<const PageTag> tags, std::span<int> pages) const;

  size_t size() const { return holders_.size(); }

 private:
  struct Holder {
    int32_t rank;
    int32_t count;
  };
  // Sorted by rank.
  using Holders = absl::InlinedVector<Holder, 2>;

  absl::flat_hash_map<PageTag, Holders> holders_;
};

}  // namespace tandem::scheduler
