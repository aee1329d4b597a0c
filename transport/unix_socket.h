// Linux's abstract Unix sockets, which reach one network namespace of one machine and leave no file
// behind. They are non-blocking.
#pragma once

#include <string>

#include "transport/socket.h"

namespace tandem::transport {

absl::StatusOr<Descriptor> ListenUnix(const std::string& name);
absl::StatusOr<Descriptor> ConnectUnix(const std::string& name);

bool PeerIsSameUser(const Descriptor& socket);

// Gives the peer a copy of a descriptor.
absl::Status SendDescriptor(const Descriptor& socket, int descriptor);
// Waits for it up to kConnectTimeout.
absl::StatusOr<Descriptor> ReceiveDescriptor(const Descriptor& socket);

}  // namespace tandem::transport
