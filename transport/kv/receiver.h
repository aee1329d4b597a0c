// The receiving side of KV transfers, which a decode worker runs.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "base/status.h"
#include "transport/kv/link.h"

namespace tandem::transport {

// Blocks that are promised to a transfer. Once it is destroyed, no write lands in them.
class Reservation {
 public:
  Reservation(TicketTable& tickets, Target target)
      : tickets_(tickets), target_(std::move(target)) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { tickets_.Revoke(target_.ticket); }

  const Target& target() const { return target_; }

 private:
  TicketTable& tickets_;
  const Target target_;
};

// Receives KV from any number of senders, on threads of its own. Thread-safe. It must outlive its
// reservations, and the memory must outlive it.
class KvReceiver {
 public:
  // Listens on every link.
  static absl::StatusOr<std::unique_ptr<KvReceiver>> Start(const KvMemory& memory, Links links,
                                                           const ListenAddress& address);
  KvReceiver(const KvMemory& memory, Links links) : links_(std::move(links)), tickets_(memory) {}

  const std::vector<Endpoint>& endpoints() const { return endpoints_; }
  const std::string& secret() const { return secret_; }

  // Reserves `blocks` for one sequence. The first `skip_pages` pages are left as they are.
  // `on_arrival` may still be called while the reservation is being destroyed, or just after.
  std::unique_ptr<Reservation> Expect(SequenceBlocks blocks, int skip_pages, OnArrival on_arrival);

 private:
  const Links links_;
  // Senders get it in a Target, through the router, which has authenticated both workers.
  const std::string secret_ = NewSecret();
  TicketTable tickets_;
  std::vector<std::unique_ptr<Listener>> listeners_;
  std::vector<Endpoint> endpoints_;
};

}  // namespace tandem::transport
