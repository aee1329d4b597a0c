// The rdma link. The sender writes pages straight into the receiver's pool.
//
// A channel is a TCP connection for frames and a queue pair for pages, and carries one transfer at
// a time. So when a receiver destroys a queue pair, before it reuses the pages of an unfinished
// transfer, no other transfer suffers. On a channel:
//   both     Greeting
//   sender   kClaim; the receiver answers with the number of its pages, or -1, and their ids
//   sender   kPages for each run, and its writes
//   sender   a signal behind the writes, and kCommit
// A receiver whose pool cannot be registered offers a stage instead. The sender then follows each
// stageful of writes with a signal, and waits for a byte that says that the stage is free again.
#pragma once

#include <memory>
#include <optional>

#include "transport/link.h"
#include "transport/rdma/queue_pair.h"

namespace tandem::transport {

struct Greeting {
  static constexpr uint64_t kMagic = 0x01'4452'6d64'6e74;

  uint64_t magic = kMagic;
  QueuePairAddress pair;
  // The rest is the receiver's. Its pool has this many bytes in each layer; 0 means a stage.
  uint64_t layer_bytes = 0;
  RemoteRegion region;

  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(this, 1)); }
};

// What a link's inlet and outlets share.
struct RdmaEnd {
  // A stage that the card can use.
  struct Staged {
    std::unique_ptr<Stage> stage;
    LocalRegion region;
  };
  absl::StatusOr<Staged> OpenStage(bool writable) const;

  PagedMemory memory;
  std::unique_ptr<RdmaPort> port;
  // The whole pool, unless it is a device's and cannot be registered.
  std::optional<LocalRegion> pool;
};

// Registers the pool. Unless the link `takes_port`, it listens on a free one.
absl::StatusOr<std::shared_ptr<const Link>> OpenRdmaLink(const RdmaOptions& options,
                                                         const PagedMemory& memory, End end,
                                                         bool takes_port);

// In inlet.cc and outlet.cc.
absl::StatusOr<std::unique_ptr<Inlet>> ListenOverRdma(const RdmaEnd& end,
                                                      const ListenAddress& address,
                                                      TicketTable& tickets);
absl::StatusOr<std::unique_ptr<Outlet>> DialOverRdma(const RdmaEnd& end,
                                                     const std::string& address);

}  // namespace tandem::transport
