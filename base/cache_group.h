// What a model keeps for a sequence between steps. Layers declare their cache groups, and the page
// pool, the KV links, the disk cache and the planner see only that list.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/token.h"

namespace tandem {

// One kind of cached data of one layer, such as MLA's latents, an indexer's keys or a window.
struct CacheGroup {
  enum class Kind : uint8_t {
    // Rows that grow with the sequence. They live in pages, which a block table lists.
    kPaged,
    // State of a fixed size, such as a sliding window. Each sequence has one state slot.
    kState,
  };

  Kind kind = Kind::kPaged;
  // Names what is inside the bytes, such as "gqa-bf16-3x64". Only the layer's kernels know that.
  std::string format;
  // The size of one row, or of one sequence's whole state.
  size_t row_bytes = 0;
  // A compressed cache has one row for several tokens. The row lives in the page of its last token.
  int tokens_per_row = 1;
  // Whether the drafter writes it. Such groups come last, and the target model works without them.
  bool drafter = false;

  bool paged() const { return kind == Kind::kPaged; }
  // A block is the group's part of one page, or of one state slot.
  size_t block_bytes() const {
    return paged() ? row_bytes * ((kPageTokens + tokens_per_row - 1) / tokens_per_row) : row_bytes;
  }

  bool operator==(const CacheGroup&) const = default;
};

// A model's cache groups, in the order in which a step writes them, and how they lie in memory.
//
// One page id names a block in every paged group, and one state slot names a block in every state
// group. The memory holds the groups one after another, each as [blocks][block_bytes].
class CacheLayout {
 public:
  // Each group begins at a multiple of this many bytes from the start of the memory.
  static constexpr size_t kAlignment = 64;

  // At least one of the target model's groups must be paged, no group may be empty, and the
  // drafter's groups must come last.
  explicit CacheLayout(std::vector<CacheGroup> groups);

  std::span<const CacheGroup> groups() const { return groups_; }
  const CacheGroup& operator[](int group) const { return groups_[group]; }
  int size() const { return static_cast<int>(groups_.size()); }
  // How many leading groups belong to the target model. The others are the drafter's.
  int target_groups() const { return target_groups_; }
  bool has_drafter_groups() const { return target_groups_ < size(); }
  // Whether the target model's groups are all paged and alike, as when each layer has the same KV.
  bool uniform() const { return uniform_; }
  bool has_state() const { return state_bytes_ > 0; }
  // Whether a prefix's pages are enough to continue from its end. With state groups they are not,
  // since the state at that position is gone, and so prefix caching must be off.
  bool supports_prefix_caching() const { return !has_state(); }

  // The size of one page over all paged groups.
  size_t page_bytes() const { return page_bytes_; }
  // The size of one state slot over all state groups.
  size_t state_bytes() const { return state_bytes_; }

  // Where each group begins in a memory with so many pages and state slots, and then where the last
  // one ends: size() + 1 offsets. The drafter's groups do not move the target model's.
  std::vector<size_t> Offsets(int pages, int state_slots) const;
  size_t MemoryBytes(int pages, int state_slots) const {
    return Offsets(pages, state_slots).back();
  }
  // The most pages that fit into `bytes` beside the state slots. May be 0. It is capped so that the
  // positions of all their tokens can be counted in an int32_t.
  int MaxPages(uint64_t bytes, int state_slots) const;

  // The distinct formats of the target model's groups, joined by '+', such as "gqa-bf16-3x64".
  // Routers compare it between workers, and disk caches are filed by it.
  const std::string& format() const { return format_; }
  // Stands for the target model's groups, and optionally for the drafter's too, in a link's frames.
  // It is the block size if all those groups are paged and alike, and else a hash of their fields.
  uint64_t Signature(bool with_drafter) const {
    return with_drafter ? signature_ : target_signature_;
  }

 private:
  std::vector<CacheGroup> groups_;
  int target_groups_ = 0;
  size_t page_bytes_ = 0;
  size_t state_bytes_ = 0;
  bool uniform_ = false;
  std::string format_;
  uint64_t target_signature_ = 0;
  uint64_t signature_ = 0;
};

}  // namespace tandem
