#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/cache_group.h"
#include "base/staging.h"
#include "base/status.h"

namespace tandem {

// A view of KV memory as the blocks of its cache groups. It owns neither the bytes nor the staging
// allocator. It never changes, and is cheap to copy.
class KvMemory {
 public:
  // `bytes` must have at least layout.MemoryBytes(pages, state_slots). `state_slots` is not read if
  // the layout has no state groups.
  KvMemory(CacheLayout layout, std::span<std::byte> bytes, int pages, int state_slots,
           StagingAllocator* staging = nullptr)
      : pages_(pages), state_slots_(layout.has_state() ? state_slots : 0), staging_(staging) {
    std::vector<size_t> offsets = layout.Offsets(pages, state_slots);
    TANDEM_CHECK(bytes.size() >= offsets.back() && (!layout.has_state() || state_slots > 0));
    bytes_ = bytes.first(offsets.back());
    shape_ = std::make_shared<const Shape>(Shape{std::move(layout), std::move(offsets)});
  }

  const CacheLayout& layout() const { return shape_->layout; }
  std::span<std::byte> bytes() const { return bytes_; }
  int pages() const { return pages_; }
  int state_slots() const { return state_slots_; }
  // If not null, the bytes are on a device, and the host reaches them only through this.
  StagingAllocator* staging() const { return staging_; }

  // How many blocks the group has: one for each page, or for each state slot.
  int blocks(int group) const { return layout()[group].paged() ? pages_ : state_slots_; }
  // Where the group begins within bytes().
  size_t offset(int group) const { return shape_->offsets[group]; }
  // `block` is a page id or a state slot, as the group's kind says.
  std::span<std::byte> Block(int group, int block) const {
    const size_t size = layout()[group].block_bytes();
    return bytes_.subspan(offset(group) + block * size, size);
  }

 private:
  struct Shape {
    CacheLayout layout;
    std::vector<size_t> offsets;
  };

  std::shared_ptr<const Shape> shape_;
  std::span<std::byte> bytes_;
  int pages_;
  int state_slots_;
  StagingAllocator* staging_;
};

}  // namespace tandem
