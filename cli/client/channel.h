// Calling a router over gRPC.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/support/status.h>

#include <chrono>
#include <memory>

#include "access/credentials.h"
#include "base/address.h"

namespace tandem::cli {

// Returns a connected channel. Fails at once if nothing listens there. With --tls-ca or --tls-cert
// it uses TLS, and each call on it carries the API key.
absl::StatusOr<std::shared_ptr<grpc::Channel>> Connect(const Address& server,
                                                       const access::Options& options,
                                                       std::chrono::milliseconds timeout);
// The same, but with the cluster token in the key's place, if there is one.
absl::StatusOr<std::shared_ptr<grpc::Channel>> ConnectAsAdmin(const Address& server,
                                                              access::Options options,
                                                              std::chrono::milliseconds timeout);

// A call's outcome, in words for the user.
absl::Status CallStatus(const grpc::Status& status, const Address& server);

}  // namespace tandem::cli
