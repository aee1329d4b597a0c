#include "transport/kv/block_streamer.h"

#include <algorithm>

namespace tandem::transport {

absl::Status BlockStreamer::Move(Stream& stream, Direction direction, const BlockRange& range,
                                 BlockGrant* grant) {
  if (memory_.staging() != nullptr && grant != nullptr) {
    return MoveStaged(stream, direction, range, *grant);
  }
  const size_t block_bytes = memory_.layout()[range.group].block_bytes();
  if (scratch_.size() < block_bytes) scratch_.resize(block_bytes);
  const std::span<std::byte> scratch = std::span(scratch_).first(block_bytes);
  for (int i = 0; i < range.count; ++i) {
    for (size_t done = 0; done < block_bytes;) {
      const auto move_rest = [&](std::span<std::byte> block) {
        return stream.Move(direction, block.subspan(done));
      };
      ASSIGN_OR_RETURN(const size_t moved,
                       grant == nullptr
                           ? move_rest(scratch)
                           : grant->WithBlock(range.group, range.first + i, scratch, move_rest));
      if (moved == 0) RETURN_IF_ERROR(stream.Wait(direction, timeout_));
      done += moved;
    }
  }
  return absl::OkStatus();
}

absl::Status BlockStreamer::MoveStaged(Stream& stream, Direction direction, const BlockRange& range,
                                       BlockGrant& grant) {
  if (staging_ == nullptr) {
    ASSIGN_OR_RETURN(staging_, memory_.staging()->Allocate(StagingBytes(memory_.layout())));
  }
  const CacheGroup& group = memory_.layout()[range.group];
  const int max_count = StagedBlocks(group);
  const bool sending = direction == Direction::kWrite;
  for (int done = 0; done < range.count; done += max_count) {
    const BlockRange part{range.group, range.first + done, std::min(max_count, range.count - done)};
    const std::span<std::byte> bytes = staging_->buffer().first(part.count * group.block_bytes());
    if (sending) {
      RETURN_IF_ERROR(grant.CopyRange(part, *staging_, StagingBuffer::Direction::kToHost));
      RETURN_IF_ERROR(stream.MoveAll(direction, bytes, timeout_));
    } else {
      RETURN_IF_ERROR(stream.MoveAll(direction, bytes, timeout_));
      RETURN_IF_ERROR(grant.CopyRange(part, *staging_, StagingBuffer::Direction::kToDevice));
    }
  }
  return absl::OkStatus();
}

}  // namespace tandem::transport
