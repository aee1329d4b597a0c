// The port on which a unit's leader serves gRPC. gRPC 1.51 can neither limit its connections nor
// close a chosen one, so a lobby accepts them. It hands a connection to gRPC once that has sent
// something, and closes it unless a call on it passes the credentials' check in time.
#pragma once

#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>

#include <memory>
#include <mutex>

#include "access/credentials.h"
#include "transport/lobby.h"

namespace tandem::worker {

class LeaderPort {
 public:
  // Makes the server that `builder` will build take its connections from this port.
  LeaderPort(grpc::ServerBuilder& builder, const access::Credentials& credentials);

  // Call this once the server has started. The server must outlive the accepting.
  void StartAccepting(transport::Descriptor listener, int ranks);
  // Makes the port refuse new connections. Calls may still be running.
  void StopAccepting();

  // Each handler calls this first, since only an authorized call reaches one. The call's connection
  // then stays open. Returns false if it was closed just before. Thread-safe.
  bool Admit(const grpc::ServerContextBase& call);

 private:
  const std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::mutex mutex_;
  std::unique_ptr<transport::Lobby> lobby_;
};

}  // namespace tandem::worker
