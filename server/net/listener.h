#pragma once

#include <sys/socket.h>

#include <utility>

#include "base/address.h"

namespace tandem::server {

// A non-blocking TCP socket that listens, and shares its port with no other.
class Listener {
 public:
  // The error names the address and the cause.
  static absl::StatusOr<Listener> Open(const Address& address);

  Listener(Listener&& other) noexcept
      : socket_(std::exchange(other.socket_, -1)), address_(std::move(other.address_)) {}
  ~Listener();

  // With a numeric host, and the port that was picked for port 0.
  const Address& address() const { return address_; }
  int descriptor() const { return socket_; }

 private:
  explicit Listener(int socket) : socket_(socket) {}

  int socket_;
  Address address_;
};

Address NumericAddress(const sockaddr_storage& address);

}  // namespace tandem::server
