// Links on which blocks travel through a Stream, so that only the receiver writes its memory.
#pragma once

#include <memory>
#include <string>

#include "transport/kv/link.h"
#include "transport/kv/stream.h"

namespace tandem::transport {

// A subclass says how streams are opened.
class StreamLink : public Link {
 public:
  struct ListeningSocket {
    Descriptor socket;
    // What a sender passes to OpenSocket.
    std::string address;
  };

  // `timeout` is LinkOptions::timeout.
  explicit StreamLink(Timeouts::Duration timeout) : timeout_(timeout) {}

  absl::StatusOr<std::unique_ptr<Listener>> Listen(const ListenAddress& address,
                                                   const std::string& secret,
                                                   TicketTable& tickets) const final;
  absl::StatusOr<std::unique_ptr<Connection>> Connect(const GateAddress& receiver,
                                                      const KvMemory& memory,
                                                      const std::stop_token& stop) const final;
  // Makes the sender's stream, once both ends have proven the secret.
  absl::StatusOr<std::unique_ptr<Stream>> OpenStream(const GateAddress& receiver,
                                                     const std::stop_token& stop = {}) const;

  virtual absl::StatusOr<ListeningSocket> OpenListeningSocket(
      const ListenAddress& address) const = 0;
  // Makes the receiver's stream from the socket of an admitted sender. It does not block.
  virtual absl::StatusOr<std::unique_ptr<Stream>> Accept(Descriptor socket) const = 0;
  // Connects to a receiver, and proves nothing yet.
  virtual absl::StatusOr<Descriptor> OpenSocket(const std::string& address) const = 0;
  // Makes the sender's stream from a socket that the receiver has admitted.
  virtual absl::StatusOr<std::unique_ptr<Stream>> Attach(Descriptor socket) const = 0;

 private:
  const Timeouts::Duration timeout_;
};

std::shared_ptr<const StreamLink> MakeTcpLink(Timeouts::Duration timeout);
// A ring buffer in shared memory, for two processes on one machine.
std::shared_ptr<const StreamLink> MakeShmLink(Timeouts::Duration timeout);

}  // namespace tandem::transport
