#pragma once

#include <grpcpp/server_builder.h>

#include "server/net/connection_table.h"

namespace tandem::server {

// Makes the server hold each call's connection in `table`, from when the call has been authorized
// and its request has arrived, until the call ends. The table must outlive the server.
void TrackCalls(grpc::ServerBuilder& builder, ConnectionTable& table);

}  // namespace tandem::server
