#pragma once

#include <functional>
#include <memory>

#include "transport/kv/stream_link.h"

namespace tandem::transport {

// Listens, and calls `serve` on a new thread for each sender that proves `secret`. The stream is
// closed when `serve` returns. `link` makes the streams, and must outlive the listener. `name` is
// that of the link which they serve, for the log.
absl::StatusOr<std::unique_ptr<Listener>> ServeStreams(const StreamLink& link,
                                                       std::string_view name,
                                                       const ListenAddress& address,
                                                       const std::string& secret,
                                                       std::function<void(Stream&)> serve);

}  // namespace tandem::transport
