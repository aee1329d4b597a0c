// Who holds which KV pages and state slots: the block manager. Not thread-safe: the step loop owns
// the pool and every lease.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "base/status.h"
#include "base/token.h"

namespace tandem::engine {

// A page holds the KV of kPageTokens tokens in every paged cache group.
enum class PageId : int32_t {};

// A hash of everything that a page's content depends on. The prefix cache finds pages by it.
using PageKey = std::array<uint8_t, 32>;

class PagePool;

// A sequence's pages and, if the model has state groups, its state slot. Destroying the lease gives
// them back.
class PageLease {
 public:
  static constexpr int kNoStateSlot = -1;

  PageLease() = default;
  PageLease(PageLease&& other) noexcept;
  PageLease& operator=(PageLease&& other) noexcept;
  ~PageLease();

  // The sequence's block table.
  std::span<const PageId> pages() const { return pages_; }
  int size() const { return static_cast<int>(pages_.size()); }
  // kNoStateSlot if the pool has no state slots, or until the first GrowTo. A new slot still holds
  // its former owner's bytes.
  int state_slot() const { return state_slot_; }

  // Adds pages until `tokens` tokens fit, and takes a state slot if the lease still needs one.
  // Returns ResourceExhausted, with nothing taken, if either is lacking.
  absl::Status GrowTo(int tokens);

  // Drops the pages that `tokens` tokens do not need. The state slot stays.
  void ShrinkTo(int tokens);

  // Returns a second lease on the first `pages` pages, without the state slot. The pages must be
  // full, since no holder may write them.
  PageLease Share(int pages) const;

 private:
  friend class PagePool;
  explicit PageLease(PagePool* pool) : pool_(pool) {}

  void ReleaseAll();

  PagePool* pool_ = nullptr;
  std::vector<PageId> pages_;
  int state_slot_ = kNoStateSlot;
};

// Hands out pages and state slots, and counts the pages' references. It must outlive its leases.
//
// A cached page, which is one that has a key, keeps its content after its last lease has ended and
// counts as free. Cached pages are evicted only when no other page is free: the least recently used
// first, and a sequence's pages from its end.
class PagePool {
 public:
  // `state_slots` is 0 for a model without state groups.
  explicit PagePool(int pages, int state_slots = 0);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  // Returns pages for `tokens` tokens and a state slot, or ResourceExhausted with nothing taken.
  absl::StatusOr<PageLease> Reserve(int tokens);

  // Returns the cached pages of the leading keys, up to the first miss. It takes no state slot.
  PageLease MatchPrefix(std::span<const PageKey> keys);
  // Caches a leased page that will not be written again. Returns false, and does nothing, if the
  // page has a key already or another page has this one.
  bool Cache(PageId page, const PageKey& key);
  // Removes the key from the cache, if it is there. Leases on its page stay valid.
  void Evict(const PageKey& key);
  // `callback` is called with each page that loses its key. May be empty.
  void OnEvict(std::function<void(PageId)> callback) { on_evict_ = std::move(callback); }

  // These count pages.
  int total() const { return static_cast<int>(pages_.size()); }
  int free() const { return static_cast<int>(unused_.size() + evictable_.size()); }
  int used() const { return total() - free(); }

  // How many more sequences can begin as far as state slots go: the number of free ones, or INT_MAX
  // for a model that needs none.
  int free_state_slots() const;

 private:
  friend class PageLease;

  struct Page {
    int references = 0;
    std::optional<PageKey> key;
    // Valid only while the page has a key and no references.
    std::list<PageId>::iterator in_evictable;
  };

  Page& At(PageId page) { return pages_[static_cast<size_t>(page)]; }
  PageId TakeFree();
  void Release(PageId id);

  std::vector<Page> pages_;
  // The free pages without keys. It is a stack, so that recently freed pages are reused first and
  // memory that is never needed is never touched.
  std::vector<PageId> unused_;
  // The free pages with keys, in the order of their eviction.
  std::list<PageId> evictable_;
  absl::flat_hash_map<PageKey, PageId> by_key_;
  std::function<void(PageId)> on_evict_;
  const bool has_state_;
  // A stack, like `unused_`.
  std::vector<int> free_state_slots_;
};

}  // namespace tandem::engine
