#pragma once

#include <memory>

#include "transport/kv/stream.h"

namespace tandem::transport {

// The two ends of a stream through shared memory. `socket` is a connected Unix socket: it passes
// the memory's descriptor, wakes an end that waits, and shows when the other end has gone. The
// memory has no name, so a crash leaves nothing behind.
//
// The receiver's end, which creates the memory.
absl::StatusOr<std::unique_ptr<Stream>> CreateSharedStream(Descriptor socket);
// The sender's end.
absl::StatusOr<std::unique_ptr<Stream>> AttachSharedStream(Descriptor socket);

}  // namespace tandem::transport
