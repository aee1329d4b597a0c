// A process group on Gloo, with a TCP connection between each two ranks.
#pragma once

#include <memory>
#include <string>

#include "transport/ep/process_group.h"

namespace tandem::ep {

class GlooProcessGroup : public ProcessGroup {
 public:
  // Listens on `host`. A group of one rank opens nothing, and is ready for use.
  static absl::StatusOr<std::unique_ptr<GlooProcessGroup>> Listen(int rank, int size,
                                                                  const std::string& host);

  // Returns all ranks of a connected group on loopback, for threads of this process.
  static absl::StatusOr<std::vector<std::unique_ptr<GlooProcessGroup>>> InOneProcess(int size);

  // For each rank, the address at which that rank reaches this one. The own entry is empty.
  virtual std::vector<std::string> Addresses() const = 0;
  // Takes the address that each rank has made for this one, and waits for all connections.
  virtual absl::Status Connect(std::span<const std::string> addresses) = 0;
};

}  // namespace tandem::ep
