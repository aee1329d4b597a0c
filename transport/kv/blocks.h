// A sequence's KV as the links see it: opaque blocks that they may touch until told otherwise.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <utility>
#include <vector>

#include "base/kv_memory.h"

namespace tandem::transport {

// Where one sequence's KV lies in a pool.
struct SequenceBlocks {
  // The block table.
  std::vector<int> pages;
  // Not read if the layout has no state groups.
  int state_slot = 0;

  // The sequence's blocks in one group, in order: its pages, or its one state slot.
  std::span<const int> In(const CacheGroup& group) const {
    return group.paged() ? std::span(pages) : std::span(&state_slot, 1);
  }
};

// Consecutive blocks of a sequence in one cache group. `first` is an index into SequenceBlocks::In,
// so a range means the same to both ends of a link. A state group's only range is {group, 0, 1}.
struct BlockRange {
  int32_t group = 0;
  int32_t first = 0;
  int32_t count = 0;
};

// How many of a group's blocks go through a staging buffer at once. It is about 2 MiB, so that the
// wait for a copy costs little beside the copy.
inline int StagedBlocks(const CacheGroup& group) {
  return static_cast<int>(std::max<size_t>(1, (2 << 20) / group.block_bytes()));
}

// The size of a staging buffer that holds StagedBlocks of any group.
inline size_t StagingBytes(const CacheLayout& layout) {
  size_t bytes = 0;
  for (const CacheGroup& group : layout.groups()) {
    bytes = std::max(bytes, StagedBlocks(group) * group.block_bytes());
  }
  return bytes;
}

// A link's permission to touch a sequence's blocks, which their owner can revoke. Thread-safe.
class BlockGrant {
 public:
  BlockGrant(KvMemory memory, SequenceBlocks blocks)
      : memory_(std::move(memory)), blocks_(std::move(blocks)) {}

  const CacheLayout& layout() const { return memory_.layout(); }
  const SequenceBlocks& blocks() const { return blocks_; }
  // The ids of the sequence's blocks in `group`.
  std::span<const int> ids(int group) const { return blocks_.In(layout()[group]); }
  int count(int group) const { return static_cast<int>(ids(group).size()); }
  bool revoked() const { return revoked_; }

  // Calls `use` with the sequence's block `index` in `group`, or with `scratch` once the grant is
  // revoked. `use` must not wait for anything, since Revoke waits for it.
  template <typename Use>
  auto WithBlock(int group, int index, std::span<std::byte> scratch, Use use) {
    if (revoked_) return use(scratch);
    const std::shared_lock lock(mutex_);
    return use(revoked_ ? scratch : memory_.Block(group, ids(group)[index]));
  }

  // Copies a range between its blocks and the start of `staging`, unless the grant is revoked.
  absl::Status CopyRange(const BlockRange& range, StagingBuffer& staging,
                         StagingBuffer::Direction direction) {
    if (revoked_) return absl::OkStatus();
    std::vector<std::span<std::byte>> blocks;
    for (const int block : ids(range.group).subspan(range.first, range.count)) {
      blocks.push_back(memory_.Block(range.group, block));
    }
    const std::shared_lock lock(mutex_);
    return revoked_ ? absl::OkStatus() : staging.Copy(direction, blocks);
  }

  // For a link whose peer writes the blocks itself, as RDMA does. Several peers may do so at once,
  // and `writer` tells them apart. Until EndRemoteWrites, Revoke calls `stop_writes`. Returns false
  // if the grant is revoked.
  bool BeginRemoteWrites(const void* writer, std::function<void()> stop_writes) {
    const std::lock_guard lock(mutex_);
    if (revoked_) return false;
    remote_writers_[writer] = std::move(stop_writes);
    return true;
  }
  void EndRemoteWrites(const void* writer) {
    const std::lock_guard lock(mutex_);
    remote_writers_.erase(writer);
  }

  // Once this returns, no link writes the blocks, and nothing that a link reads from them later is
  // committed.
  void Revoke() {
    // This is set before the lock is taken, so that a busy link cannot keep this thread waiting.
    revoked_ = true;
    const std::lock_guard lock(mutex_);
    for (const auto& [writer, stop_writes] : remote_writers_) stop_writes();
    remote_writers_.clear();
  }

 private:
  const KvMemory memory_;
  const SequenceBlocks blocks_;
  // Links share it, so that several senders' blocks are copied at the same time.
  std::shared_mutex mutex_;
  std::atomic<bool> revoked_ = false;
  std::map<const void*, std::function<void()>> remote_writers_;
};

}  // namespace tandem::transport
