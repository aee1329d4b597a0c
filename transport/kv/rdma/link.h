// The rdma link. The sender writes blocks straight into the receiver's pool, with one-sided writes.
//
// A channel is a TCP connection for frames and a queue pair for blocks, and carries one transfer at
// a time. A receiver destroys the queue pair before it reuses the blocks of an unfinished transfer,
// and that must not harm other transfers. The protocol on a channel is:
//   both     the proofs of gate.h, before which no queue pair exists and no key is sent
//   both     Handshake
//   sender   kClaim
//   receiver in int32s: the number of its pages and their ids; then ClaimDetails, unless
//            the layout is uniform
//   sender   kBlocks for each range, and the range's writes
//   sender   a signal behind the writes, and kCommit; then in a uint64 the nanoseconds that it
//            spent posting the writes and waiting for them
// A receiver whose pool cannot be registered offers a staging buffer instead. The sender then
// signals each time that it has filled the buffer, and waits for a byte that says it is free again.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "transport/kv/link.h"
#include "transport/kv/rdma/queue_pair.h"
#include "transport/kv/stream_link.h"

namespace tandem::transport {

struct Handshake {
  // The highest byte is the protocol's version.
  static constexpr uint64_t kMagic = 0x01'4452'6d64'6e74;

  uint64_t magic = kMagic;
  QueuePairAddress pair;
  // Only the receiver sets the rest. `region` is its pool, whose first paged group has this size.
  // With a size of 0, the region is a staging buffer.
  uint64_t paged_group_bytes = 0;
  RemoteRegion region;

  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(this, 1)); }
};

// What a sender must know besides the pages to write into a pool with several kinds of groups.
struct ClaimDetails {
  int32_t state_slot = 0;
  int32_t state_slots = 0;
  // Of the receiver's layout, with its drafter's groups.
  uint64_t signature = 0;

  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(this, 1)); }
};

// What a page takes of Handshake::paged_group_bytes.
inline size_t FirstPageBytes(const CacheLayout& layout) {
  return std::ranges::find_if(layout.groups(), &CacheGroup::paged)->block_bytes();
}

// In the answer to kClaim, this takes the place of the number of pages if the ticket is not valid.
inline constexpr int32_t kUnknownTransfer = -1;

// A staging buffer that the NIC can use.
struct RegisteredStaging {
  std::unique_ptr<StagingBuffer> buffer;
  LocalRegion region;
};

// What a link's listener and connections share. Thread-safe.
struct RdmaContext {
  // Peers may write the buffer if it is `writable`.
  absl::StatusOr<RegisteredStaging> OpenStaging(bool writable) const;

  KvMemory memory;
  Timeouts::Duration timeout;
  // Carries the frames.
  std::shared_ptr<const StreamLink> tcp;
  std::unique_ptr<RdmaPort> port;
  // The whole pool. It is unset for a GPU's pool that cannot be registered.
  std::optional<LocalRegion> pool;
};

// Registers the pool. If the link `owns_port`, it listens on the TCP port that Listen is given.
// Otherwise that port is the tcp link's, and this link takes a free one.
absl::StatusOr<std::shared_ptr<const Link>> OpenRdmaLink(const LinkOptions& options,
                                                         const KvMemory& memory, Side side,
                                                         bool owns_port);

// These are in listener.cc and connection.cc. `context` must outlive the result.
absl::StatusOr<std::unique_ptr<Listener>> ListenOverRdma(const RdmaContext& context,
                                                         const ListenAddress& address,
                                                         const std::string& secret,
                                                         TicketTable& tickets);
absl::StatusOr<std::unique_ptr<Connection>> ConnectOverRdma(const RdmaContext& context,
                                                            const GateAddress& receiver,
                                                            const std::stop_token& stop);

}  // namespace tandem::transport
