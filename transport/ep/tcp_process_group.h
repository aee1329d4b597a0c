// A process group over a mesh of TCP connections. Each rank listens on one port while the group
// forms, and admits only callers that prove that port's secret; see gate.h.
#pragma once

#include <memory>
#include <string>

#include "transport/ep/process_group.h"
#include "transport/gate.h"

namespace tandem::ep {

class TcpProcessGroup : public ProcessGroup {
 public:
  // Listens on `host`. A group of one rank opens nothing, and is ready for use.
  static absl::StatusOr<std::unique_ptr<TcpProcessGroup>> Listen(int rank, int size,
                                                                 const std::string& host);

  // Returns all ranks of a connected group on loopback, for threads of this process.
  static absl::StatusOr<std::vector<std::unique_ptr<TcpProcessGroup>>> InOneProcess(int size);

  // How the other ranks reach this one. Nobody else may learn its secret.
  virtual const transport::GateAddress& address() const = 0;
  // Takes the address of each rank, waits for all connections, and stops listening.
  virtual absl::Status Connect(std::span<const transport::GateAddress> addresses) = 0;
};

}  // namespace tandem::ep
