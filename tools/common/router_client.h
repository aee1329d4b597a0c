// Calls a router over gRPC. Every function blocks, and its errors are worded for the user.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/support/status.h>

#include <memory>

#include "tandem/v1/admin.pb.h"
#include "tools/common/client_options.h"

namespace tandem::tools {

// Returns a connected channel, or fails at once if nothing listens at the address. The channel uses
// TLS if any TLS file is given, and every call on it carries the API key.
absl::StatusOr<std::shared_ptr<grpc::Channel>> ConnectToRouter(const ClientOptions& options);

// Calls the admin service on a channel of its own. The call carries the cluster token if there is
// one, and otherwise the API key.
absl::StatusOr<v1::GetStatusResponse> GetRouterStatus(const ClientOptions& options);

// Converts the result of a call to `server`.
absl::Status CallStatus(const grpc::Status& status, const Address& server);

}  // namespace tandem::tools
