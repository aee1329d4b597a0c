#pragma once

#include <functional>
#include <memory>

#include "transport/kv/stream_link.h"

namespace tandem::transport {

// Listens, and calls `serve` on a new thread for each sender that connects. The stream is closed
// when `serve` returns. `link` must outlive the listener.
absl::StatusOr<std::unique_ptr<Listener>> ServeStreams(const StreamLink& link,
                                                       const ListenAddress& address,
                                                       std::function<void(Stream&)> serve);

}  // namespace tandem::transport
