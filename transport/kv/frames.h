// The messages that a sender sends to a receiver. On a stream link, the frames of several transfers
// may be interleaved.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <type_traits>

#include "transport/kv/blocks.h"
#include "transport/kv/tickets.h"

namespace tandem::transport {

struct Frame {
  enum class Kind : uint32_t {
    // Announces `range`. On a stream link, its blocks follow.
    kBlocks = 1,
    // `range.count` is the number of pages that the transfer has left to parts. The receiver
    // answers with one byte: 1 if it has accepted the transfer, else 0.
    kCommit = 2,
    kAbort = 3,
    // Begins a transfer on an RDMA channel. Other links do not use it.
    kClaim = 4,
  };

  // The highest byte is the protocol's version.
  static constexpr uint64_t kMagic = 0x01'564b'6d64'6e74;

  static Frame Make(Kind kind, TransferId id, const CacheLayout& layout,
                    const BlockRange& range = {}) {
    Frame frame{.ticket = id.ticket, .kind = kind, .part = id.part, .range = range};
    frame.layout_signature = frame.ExpectedSignature(layout);
    return frame;
  }

  // What `layout_signature` is for a sender with this layout. It covers the drafter's groups only
  // in a frame about one of them, so that a pool with a drafter and one without can work together.
  uint64_t ExpectedSignature(const CacheLayout& layout) const {
    return layout.Signature(/*with_drafter=*/range.group >= layout.target_groups());
  }

  TransferId id() const { return {ticket, part}; }
  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(this, 1)); }

  uint64_t magic = kMagic;
  Ticket ticket{};
  uint64_t layout_signature = 0;
  Kind kind : 32 - TransferId::kPartBits{};
  uint32_t part : TransferId::kPartBits = TransferId::kMain;
  BlockRange range;
};
static_assert(std::has_unique_object_representations_v<Frame> && sizeof(Frame) == 40 &&
              std::endian::native == std::endian::little);

}  // namespace tandem::transport
