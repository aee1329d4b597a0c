// Links on which pages travel through a Stream, so that only the receiver writes its pages.
#pragma once

#include <memory>
#include <string>

#include "transport/link.h"
#include "transport/stream.h"

namespace tandem::transport {

// A subclass says how streams are opened.
class StreamLink : public Link {
 public:
  struct Listener {
    Descriptor socket;
    std::string address;
  };

  absl::StatusOr<std::unique_ptr<Inlet>> Listen(const ListenAddress& address,
                                                TicketTable& tickets) const final;
  absl::StatusOr<std::unique_ptr<Outlet>> Dial(const std::string& address,
                                               const PagedMemory& memory) const final;

  virtual absl::StatusOr<Listener> OpenListener(const ListenAddress& address) const = 0;
  // Makes the receiver's stream from a socket that the listener accepted. Does not block.
  virtual absl::StatusOr<std::unique_ptr<Stream>> Accept(Descriptor socket) const = 0;
  virtual absl::StatusOr<std::unique_ptr<Stream>> Connect(const std::string& address) const = 0;
};

const StreamLink& TcpLink();
// A ring in shared memory, for two processes on one machine.
const StreamLink& ShmLink();

}  // namespace tandem::transport
