// What tests need to see how a listener treats connections that prove nothing.
#pragma once

#include <array>
#include <filesystem>
#include <iterator>

#include "transport/socket.h"

namespace tandem::transport {

// Waits until the peer has closed the connection, and returns how many bytes it sent.
inline int BytesUntilClosed(const Descriptor& socket) {
  std::array<std::byte, 256> buffer{};
  for (int total = 0;;) {
    TANDEM_CHECK(WaitForSocket(socket, Direction::kRead, std::chrono::minutes(10)).ok());
    const absl::StatusOr<size_t> moved = MoveBytes(socket, Direction::kRead, buffer);
    if (!moved.ok()) return total;
    total += static_cast<int>(*moved);
  }
}

inline int CountThreads() {
  return static_cast<int>(
      std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}));
}

}  // namespace tandem::transport
