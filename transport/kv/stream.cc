#include "transport/kv/stream.h"

#include <sys/socket.h>

namespace tandem::transport {

absl::StatusOr<size_t> Stream::Move(Direction direction, std::span<std::byte> bytes) {
  return MoveBytes(socket_, direction, bytes);
}

absl::Status Stream::Wait(Direction direction, Timeout timeout) {
  return WaitForSocket(socket_, direction, timeout);
}

absl::Status Stream::MoveAll(Direction direction, std::span<std::byte> bytes, Timeout timeout) {
  while (!bytes.empty()) {
    ASSIGN_OR_RETURN(const size_t moved, Move(direction, bytes));
    if (moved == 0) RETURN_IF_ERROR(Wait(direction, timeout));
    bytes = bytes.subspan(moved);
  }
  return absl::OkStatus();
}

void Stream::Interrupt() { shutdown(socket_.get(), SHUT_RDWR); }

}  // namespace tandem::transport
