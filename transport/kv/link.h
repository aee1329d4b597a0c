// A link is one way of moving KV between workers: shared memory, TCP or RDMA. KvSender and
// KvReceiver know links only through these interfaces.
#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "base/status.h"
#include "base/timeouts.h"
#include "transport/gate.h"
#include "transport/kv/blocks.h"
#include "transport/kv/rdma/options.h"
#include "transport/kv/tickets.h"

namespace tandem::transport {

// A sender's connection to one receiver. One thread uses it. After an error it must be discarded.
class Connection {
 public:
  virtual ~Connection() = default;

  // If `grant` is revoked meanwhile, other bytes are sent in place of the blocks, and the transfer
  // must not be committed.
  virtual absl::Status Send(TransferId id, const BlockRange& range, BlockGrant& grant) = 0;
  // Waits until everything that was sent for the transfer has been read from its blocks.
  virtual absl::Status Flush(TransferId /*id*/) { return absl::OkStatus(); }
  // Ends a transfer, and returns whether the receiver has accepted it. See TicketTable::Commit.
  virtual absl::StatusOr<bool> Commit(TransferId id, int pages_in_parts) = 0;
  virtual absl::Status Abort(TransferId id) = 0;

  // Whether the receiver is still connected, as far as is known without waiting.
  virtual bool Alive() = 0;
  // Makes the running call and all later ones fail. Any thread may call this.
  virtual void Interrupt() = 0;
};

// Accepts senders' connections and fills the blocks that a TicketTable expects, on threads of its
// own, until it is destroyed.
class Listener {
 public:
  virtual ~Listener() = default;

  // The address that a sender passes to Link::Connect.
  virtual std::string address() const = 0;
};

// Where a link that uses the network listens.
struct ListenAddress {
  Address bind{"127.0.0.1", 0};
  // The host that senders are told to connect to, if it is not that of `bind`.
  std::string advertised_host;
};

class Link {
 public:
  virtual ~Link() = default;

  virtual std::string_view name() const = 0;
  // It admits only senders that prove `secret`. `tickets` must outlive the listener.
  virtual absl::StatusOr<std::unique_ptr<Listener>> Listen(const ListenAddress& address,
                                                           const std::string& secret,
                                                           TicketTable& tickets) const = 0;
  // `memory` is the sender's. A stop request ends any wait for the receiver to answer.
  virtual absl::StatusOr<std::unique_ptr<Connection>> Connect(
      const GateAddress& receiver, const KvMemory& memory, const std::stop_token& stop) const = 0;
};

// Best first. A link must outlive its listeners and connections.
using Links = std::vector<std::shared_ptr<const Link>>;

struct LinkOptions {
  // A link's name, or "auto" for all the links that this machine has.
  std::string choice = "auto";
  RdmaOptions rdma;
  // A connection fails when its peer has moved nothing for this long while something was due.
  Timeouts::Duration timeout = Timeouts().kv_transfer;
};

enum class Side { kSender, kReceiver };

// Checks what can be checked before there is any memory to move.
absl::Status CheckLinks(const LinkOptions& options);
absl::StatusOr<Links> OpenLinks(const LinkOptions& options, const KvMemory& memory, Side side);

// Where one link of a receiver is reached.
struct Endpoint {
  std::string link;
  std::string address;

  bool operator==(const Endpoint&) const = default;
};

// All that a sender needs to know about a reservation.
struct Target {
  // Best first.
  std::vector<Endpoint> endpoints;
  Ticket ticket{};
  // How many leading pages the receiver holds already.
  int skip_pages = 0;
  // What a sender proves to any of the endpoints. It must not be logged.
  std::string secret;
};

}  // namespace tandem::transport
