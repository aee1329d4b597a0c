// The system's sockets, with errors that name the address. All sockets here are non-blocking.
#pragma once

#include <poll.h>

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/address.h"
#include "base/status.h"

namespace tandem::transport {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }

 private:
  int fd_;
};

enum class Direction { kRead, kWrite };

// An unset timeout waits forever. Time in which this process is paused does not count.
using Timeout = std::optional<std::chrono::milliseconds>;

inline constexpr std::chrono::seconds kConnectTimeout{5};

// Returns Unavailable, with `what` and the text of errno.
absl::Status SystemError(std::string_view what);

// Returns once a read or a write would not block. That includes the case that it would fail.
absl::Status WaitForSocket(const Descriptor& socket, Direction direction, Timeout timeout);
// Returns once poll has found an event for one of `watched`. An error blames `awaited`.
absl::Status WaitForAny(std::span<pollfd> watched, Timeout timeout, std::string_view awaited);

// Reads or writes as much of `bytes` as it can without waiting, and returns how much that was.
// `bytes` must not be empty.
absl::StatusOr<size_t> MoveBytes(const Descriptor& socket, Direction direction,
                                 std::span<std::byte> bytes);

// Returns every numeric address of a name.
absl::StatusOr<std::vector<Address>> Resolve(const Address& name);

absl::StatusOr<Descriptor> ListenTcp(const Address& address);
// Binds without listening. The system then gives the port to no one else as a free port, but a
// listener that names it can still bind it.
absl::StatusOr<Descriptor> HoldTcpPort(const Address& address);
absl::StatusOr<Descriptor> ConnectTcp(const Address& address);
absl::StatusOr<Address> LocalAddress(const Descriptor& socket);
// It fails for a Unix socket.
absl::StatusOr<Address> PeerAddress(const Descriptor& socket);
// Turns Nagle's algorithm off, so that a short message leaves at once.
absl::Status SetNoDelay(const Descriptor& socket);

// This machine's address on the route to `peer`. Nothing is sent.
absl::StatusOr<std::string> LocalHostToward(const Address& peer);

}  // namespace tandem::transport
