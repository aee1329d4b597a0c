// The router's gRPC services. Their arguments must outlive them.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "access/credentials.h"
#include "server/frontend/service.h"

namespace tandem::server {

// For clients: tandem.v1.
inline constexpr const char* kChatServiceName = "tandem.v1.ChatService";
inline constexpr const char* kAdminServiceName = "tandem.v1.AdminService";
std::unique_ptr<grpc::Service> MakeChatService(Service& service,
                                               const access::Credentials& credentials);
std::unique_ptr<grpc::Service> MakeAdminService(Cluster& cluster);

// For workers: tandem.cluster.
std::unique_ptr<grpc::Service> MakeWorkerService(Cluster& cluster);

}  // namespace tandem::server
