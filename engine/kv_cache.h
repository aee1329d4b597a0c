#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "base/kv_memory.h"
#include "engine/page_pool.h"

namespace tandem::engine {

// An engine's KV cache: a view of its memory, and the pool that hands that memory out. Any thread
// may read or write a block that no running step writes: directly, or through the staging allocator
// if there is one. Only the step loop may use the pool.
class KvCache {
 public:
  // `bytes` must outlive the cache, and have at least layout.MemoryBytes(pages, state_slots).
  // Groups are aligned to CacheLayout::kAlignment if `bytes` is. `state_slots` is not read if the
  // layout has no state groups. `staging` is null for host memory.
  KvCache(CacheLayout layout, std::span<std::byte> bytes, int pages, int state_slots,
          StagingAllocator* staging = nullptr)
      : memory_(std::move(layout), bytes, pages, state_slots, staging),
        pool_(pages, memory_.state_slots()) {}

  const CacheLayout& layout() const { return memory_.layout(); }
  // What the KV links take.
  const KvMemory& memory() const { return memory_; }
  StagingAllocator* staging() const { return memory_.staging(); }
  PagePool& pool() { return pool_; }

  // The base address of the group's [blocks][block_bytes], for its layer's kernels.
  std::byte* GroupBase(int group) const { return memory_.bytes().data() + memory_.offset(group); }
  // For a paged group.
  std::span<std::byte> Page(int group, PageId page) const {
    return memory_.Block(group, static_cast<int>(page));
  }
  // For a state group.
  std::span<std::byte> State(int group, int state_slot) const {
    return memory_.Block(group, state_slot);
  }

 private:
  KvMemory memory_;
  PagePool pool_;
};

}  // namespace tandem::engine
