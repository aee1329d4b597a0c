// The rdma link. The sender writes blocks straight into the receiver's pool, with one-sided writes.
//
// A channel is a TCP connection for frames and a queue pair for blocks, and carries one transfer at
// a time. A receiver destroys the queue pair before it reuses the blocks of an unfinished transfer,
// and that must not harm other transfers. The protocol on a channel is:
//   both     Handshake
//   sender   kClaim; the receiver answers in int32s: its number of pages, its state slot, the page
//   ids sender   kBlocks for each range, and the range's writes sender   a signal behind the
//   writes, and kCommit
// A receiver whose pool cannot be registered offers a staging buffer instead. The sender then
// signals each time that it has filled the buffer, and waits for a byte that says it is free again.
#pragma once

#include <memory>
#include <optional>

#include "transport/kv/link.h"
#include "transport/kv/rdma/queue_pair.h"
#include "transport/kv/stream_link.h"

namespace tandem::transport {

struct Handshake {
  // The highest byte is the protocol's version.
  static constexpr uint64_t kMagic = 0x02'4452'6d64'6e74;

  uint64_t magic = kMagic;
  QueuePairAddress pair;
  // Only the receiver sets the rest. `region` is its pool, which has so many pages and state slots.
  // With 0 pages, it is a staging buffer.
  RemoteRegion region;
  int32_t pages = 0;
  int32_t state_slots = 0;
  // The hash of the receiver's layout, with its drafter's groups.
  uint64_t layout_hash = 0;

  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(this, 1)); }
};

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
                                                         TicketTable& tickets);
absl::StatusOr<std::unique_ptr<Connection>> ConnectOverRdma(const RdmaContext& context,
                                                            const std::string& address);

}  // namespace tandem::transport
