// Moves messages over many connections at once, on the calling thread.
#pragma once

#include <chrono>
#include <cstddef>
#include <span>

#include "base/status.h"
#include "transport/socket.h"

namespace tandem::ep {

struct MeshMessage {
  int rank;
  const transport::Descriptor* socket;
  transport::Direction direction;
  // What is sent, or the room for what is received, which may be shorter.
  std::span<std::byte> bytes;
};

// Returns when all messages have been received or given to the kernel. A socket may carry one
// message in each direction. It fails if a connection breaks or nothing moves for `timeout`, and
// the error names that rank. The connections are then of no more use.
absl::Status ExchangeMessages(std::span<const MeshMessage> messages,
                              std::chrono::milliseconds timeout);

}  // namespace tandem::ep
