#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "base/status.h"
#include "transport/socket.h"

namespace tandem::transport {

// Ordered bytes in both directions, for one thread at each end. Waiting is apart from copying, so
// that no thread waits for its peer while it holds pages.
class Stream {
 public:
  // Bytes travel through `socket`, unless a subclass has a faster way.
  explicit Stream(Descriptor socket) : socket_(std::move(socket)) {}
  virtual ~Stream() = default;

  // Reads or writes as much of `bytes` as it can without waiting, and returns how much that was.
  virtual absl::StatusOr<size_t> Move(Direction direction, std::span<std::byte> bytes);
  // Returns when Move is worth another try.
  virtual absl::Status Wait(Direction direction, Timeout timeout);

  // Moves all of `bytes`. `timeout` limits each wait.
  absl::Status MoveAll(Direction direction, std::span<std::byte> bytes, Timeout timeout);

  const Descriptor& socket() const { return socket_; }

  // From any thread: ends the connection, and so any wait at either end.
  void Interrupt();

 private:
  Descriptor socket_;
};

}  // namespace tandem::transport
