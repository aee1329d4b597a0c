#pragma once

#include "base/status.h"
#include "transport/kv/link.h"
#include "worker/options.h"

namespace tandem::decode {

// Chooses where to listen for KV, and which host to advertise to senders. If that depends on the
// route to a router, it waits until a router's name resolves or the worker is told to drain.
absl::StatusOr<transport::ListenAddress> ChooseListenAddress(const worker::WorkerOptions& options);

}  // namespace tandem::decode
