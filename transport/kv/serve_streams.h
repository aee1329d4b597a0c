#pragma once

#include <functional>
#include <memory>

#include "transport/stream_link.h"

namespace tandem::transport {

// Listens, and calls `serve` on a thread of its own for each sender. The stream closes after that.
absl::StatusOr<std::unique_ptr<Inlet>> ServeStreams(const StreamLink& link,
                                                    const ListenAddress& address,
                                                    std::function<void(Stream&)> serve);

}  // namespace tandem::transport
