// The prefill service: it computes prompts in chunks, reports each one's first token, and sends its
// KV to a decode worker while it is being computed.
#pragma once

#include "base/status.h"
#include "transport/kv/sender.h"
#include "worker/service.h"

namespace tandem::prefill {

// Loads the model, joins the routers and serves as a prefill worker. Returns OK once drained, or
// the reason why it cannot start or was refused.
absl::Status Serve(const worker::WorkerOptions& options);

// The service that Serve runs, with the given sender for the engine's KV and without a disk tier.
std::unique_ptr<worker::Service> MakeService(const worker::ServiceContext& context,
                                             std::unique_ptr<transport::KvSender> sender);

}  // namespace tandem::prefill
