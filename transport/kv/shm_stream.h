#pragma once

#include <memory>

#include "transport/stream.h"

namespace tandem::transport {

// The two ends of a stream through shared memory. `socket` is a connected Unix socket: it hands the
// memory over, wakes an end that waits, and tells when the other has gone. The memory has no name,
// so a crash leaves nothing behind.
absl::StatusOr<std::unique_ptr<Stream>> OfferSharedStream(Descriptor socket);
// The end that writes the bulk of the bytes.
absl::StatusOr<std::unique_ptr<Stream>> TakeSharedStream(Descriptor socket);

}  // namespace tandem::transport
