#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "base/timeouts.h"
#include "transport/kv/blocks.h"
#include "transport/kv/stream.h"

namespace tandem::transport {

// Moves blocks between KV memory and a stream, through a staging buffer if the memory is a GPU's.
// One thread uses it.
class BlockStreamer {
 public:
  // `timeout` limits each wait for the peer.
  BlockStreamer(KvMemory memory, Timeouts::Duration timeout)
      : memory_(std::move(memory)), timeout_(timeout) {}

  // If `grant` is null or revoked, scratch bytes take the place of the blocks, so that the stream
  // stays in step for other transfers.
  absl::Status Move(Stream& stream, Direction direction, const BlockRange& range,
                    BlockGrant* grant);

 private:
  absl::Status MoveStaged(Stream& stream, Direction direction, const BlockRange& range,
                          BlockGrant& grant);

  const KvMemory memory_;
  const Timeouts::Duration timeout_;
  // It grows to the largest block so far.
  std::vector<std::byte> scratch_;
  std::unique_ptr<StagingBuffer> staging_;
};

}  // namespace tandem::transport
