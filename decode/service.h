// The decode service: it reserves pages for a prompt's KV, receives that KV from a prefill worker,
// and generates the rest of the answer.
#pragma once

#include "base/status.h"
#include "transport/kv/receiver.h"
#include "worker/service.h"

namespace tandem::decode {

// Loads the model, joins the routers and serves as a decode worker. Returns OK once drained, or the
// reason why it cannot start or was refused.
absl::Status Serve(const worker::WorkerOptions& options);

// The service that Serve runs, with the given receiver for the engine's KV.
std::unique_ptr<worker::Service> MakeService(const worker::ServiceContext& context,
                                             std::unique_ptr<transport::KvReceiver> receiver);

}  // namespace tandem::decode
