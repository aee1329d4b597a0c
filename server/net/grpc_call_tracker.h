#pragma once

#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>

#include "server/net/connection_table.h"

namespace tandem::server {

// Makes the server hold each call's connection in `table`, from when the call has been authorized
// and its first message has arrived, until the call ends. It also tells the table of each write.
// The table must outlive the server.
void TrackCalls(grpc::ServerBuilder& builder, ConnectionTable& table);

absl::StatusOr<Address> PeerAddress(const grpc::ServerContextBase& context);

}  // namespace tandem::server
