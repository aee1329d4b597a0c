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
    // What a sender passes to OpenStream.
    std::string address;
  };

  // `timeout` is LinkOptions::timeout.
  explicit StreamLink(Timeouts::Duration timeout) : timeout_(timeout) {}

  absl::StatusOr<std::unique_ptr<Listener>> Listen(const ListenAddress& address,
                                                   TicketTable& tickets) const final;
  absl::StatusOr<std::unique_ptr<Connection>> Connect(const std::string& address,
                                                      const KvMemory& memory) const final;

  virtual absl::StatusOr<ListeningSocket> OpenListeningSocket(
      const ListenAddress& address) const = 0;
  // Makes the receiver's stream from an accepted socket. It does not block.
  virtual absl::StatusOr<std::unique_ptr<Stream>> Accept(Descriptor socket) const = 0;
  // Makes the sender's stream.
  virtual absl::StatusOr<std::unique_ptr<Stream>> OpenStream(const std::string& address) const = 0;

 private:
  const Timeouts::Duration timeout_;
};

std::shared_ptr<const StreamLink> MakeTcpLink(Timeouts::Duration timeout);
// A ring buffer in shared memory, for two processes on one machine.
std::shared_ptr<const StreamLink> MakeShmLink(Timeouts::Duration timeout);

}  // namespace tandem::transport
