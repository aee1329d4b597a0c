#pragma once

#include <grpcpp/impl/service_type.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/support/status.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/net/listener.h"

namespace tandem::server {

// Serves gRPC, with health and reflection, until it is destroyed. That cancels the open calls.
class GrpcServer {
 public:
  struct Options {
    std::shared_ptr<grpc::ServerCredentials> credentials;
    // The share of the process's file descriptors that its connections may take.
    int descriptor_percent = 0;
    // gRPC closes a connection that has had no call for this long, or no handshake.
    std::optional<std::chrono::seconds> idle_timeout;
    // A connection is shut down when it has had no complete request for this long, or its client
    // has taken no reply. gRPC has no such limit: any open call keeps its connection from being
    // idle.
    std::chrono::seconds request_timeout;
    // A connection that has been silent for this long gets an HTTP/2 ping. It is closed if no
    // answer comes within `request_timeout`.
    std::optional<std::chrono::milliseconds> keep_alive;
    // Bounds the memory of messages in transit, and the threads of reflection calls.
    bool limit_resources = false;
  };

  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(
      Listener listener, const Options& options,
      std::vector<std::unique_ptr<grpc::Service>> services);
  virtual ~GrpcServer() = default;

  virtual uint16_t port() const = 0;
  // Sets what the health service says of one service. The server as a whole is always healthy.
  virtual void SetServing(const std::string& service, bool serving) = 0;
};

// Shortens the message to what a client accepts in its trailers.
grpc::Status ToGrpc(const absl::Status& status);

}  // namespace tandem::server
