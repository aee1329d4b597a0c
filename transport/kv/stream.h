#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "base/status.h"
#include "transport/socket.h"

namespace tandem::transport {

// An ordered byte stream in both directions, with one thread at each end. Waiting is separate from
// copying, so that no thread waits for its peer while it holds a BlockGrant's lock.
class Stream {
 public:
  // Bytes travel through `socket`, unless a subclass has a faster way.
  explicit Stream(Descriptor socket) : socket_(std::move(socket)) {}
  virtual ~Stream() = default;

  // Reads or writes as much of `bytes` as it can without waiting, and returns how much that was.
  virtual absl::StatusOr<size_t> Move(Direction direction, std::span<std::byte> bytes);
  // Returns when Move may be able to make progress.
  virtual absl::Status Wait(Direction direction, Timeout timeout);

  // Moves all of `bytes`. `timeout` limits each wait.
  absl::Status MoveAll(Direction direction, std::span<std::byte> bytes, Timeout timeout);

  const Descriptor& socket() const { return socket_; }

  // Closes the connection, which ends any wait at either end. Any thread may call this.
  void Interrupt();

 private:
  Descriptor socket_;
};

}  // namespace tandem::transport
