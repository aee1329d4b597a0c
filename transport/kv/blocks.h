// A sequence's KV as the links see it: opaque blocks that they may touch until told otherwise.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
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
    const std::lock_guard lock(mutex_);
    return use(revoked_ ? scratch : memory_.Block(group, ids(group)[index]));
  }

  // Copies a range between its blocks and the start of `staging`, unless the grant is revoked.
  absl::Status CopyRange(const BlockRange& range, StagingBuffer& staging,
                         StagingBuffer::Direction direction) {
    std::vector<std::span<std::byte>> blocks;
    for (const int block : ids(range.group).subspan(range.first, range.count)) {
      blocks.push_back(memory_.Block(range.group, block));
    }
    const std::lock_guard lock(mutex_);
    return revoked_ ? absl::OkStatus() : staging.Copy(direction, blocks);
  }

  // For a link whose peer writes the blocks itself, as RDMA does. Until EndRemoteWrites, Revoke
  // calls `stop_writes`. Returns false if the grant is revoked or a peer is writing already.
  bool BeginRemoteWrites(std::function<void()> stop_writes) {
    const std::lock_guard lock(mutex_);
    if (revoked_ || stop_writes_) return false;
    stop_writes_ = std::move(stop_writes);
    return true;
  }
  void EndRemoteWrites() {
    const std::lock_guard lock(mutex_);
    stop_writes_ = nullptr;
  }

  // Once this returns, no link writes the blocks, and nothing that a link reads from them later is
  // committed.
  void Revoke() {
    // This is set before the lock is taken, so that a busy link cannot keep this thread waiting.
    revoked_ = true;
    const std::lock_guard lock(mutex_);
    if (stop_writes_) std::exchange(stop_writes_, nullptr)();
  }

 private:
  const KvMemory memory_;
  const SequenceBlocks blocks_;
  std::mutex mutex_;
  std::atomic<bool> revoked_ = false;
  std::function<void()> stop_writes_;
};

// How far a transfer has come in each cache group. Both ends keep one. Not thread-safe.
class TransferProgress {
 public:
  // The transfer leaves out the first `skip_pages` pages of each paged group. `grant` must outlive
  // this object.
  TransferProgress(const BlockGrant& grant, int skip_pages)
      : grant_(&grant), skip_pages_(skip_pages), moved_(grant.layout().size()) {
    SkipCompleteGroups();
  }

  // The index of the group's first block that has not been moved.
  int next(int group) const {
    return (grant_->layout()[group].paged() ? skip_pages_ : 0) + moved_[group];
  }
  int remaining(int group) const { return grant_->count(group) - next(group); }
  bool begun(int group) const { return moved_[group] > 0; }
  // The first group that still has blocks to move, or the number of groups if there is none.
  int first_incomplete() const { return first_incomplete_; }

  void Advance(const BlockRange& range) {
    moved_[range.group] += range.count;
    SkipCompleteGroups();
  }

 private:
  void SkipCompleteGroups() {
    while (first_incomplete_ < std::ssize(moved_) && remaining(first_incomplete_) == 0) {
      ++first_incomplete_;
    }
  }

  const BlockGrant* grant_;
  int skip_pages_;
  // [groups]
  std::vector<int> moved_;
  int first_incomplete_ = 0;
};

}  // namespace tandem::transport
