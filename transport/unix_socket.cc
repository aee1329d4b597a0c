#include "transport/unix_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>

namespace tandem::transport {
namespace {

// A non-blocking connect fails at once while the listener's queue is full, so a flood of other
// connections could keep it out. A blocking one waits for its turn, here up to kConnectTimeout.
int ConnectInTurn(int socket, const sockaddr* address, socklen_t size) {
  const timeval timeout{.tv_sec = kConnectTimeout.count()};
  if (setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) != 0 ||
      fcntl(socket, F_SETFL, 0) != 0) {
    return -1;
  }
  while (connect(socket, address, size) != 0) {
    if (errno != EINTR) return -1;
  }
  return fcntl(socket, F_SETFL, O_NONBLOCK);
}

// `attach` binds or connects.
absl::StatusOr<Descriptor> OpenUnixSocket(const std::string& name,
                                          int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  // A leading zero byte makes the name abstract.
  const size_t length = 1 + name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  Descriptor opened(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!opened.valid() || attach(opened.get(), reinterpret_cast<const sockaddr*>(&address),
                                offsetof(sockaddr_un, sun_path) + length) != 0) {
    return SystemError("cannot open " + name + " on this machine");
  }
  return opened;
}

// A message of one byte that carries one descriptor.
struct DescriptorMessage {
  DescriptorMessage() = default;
  DescriptorMessage(const DescriptorMessage&) = delete;
  DescriptorMessage& operator=(const DescriptorMessage&) = delete;

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

}  // namespace

absl::StatusOr<Descriptor> ListenUnix(const std::string& name) {
  ASSIGN_OR_RETURN(Descriptor socket, OpenUnixSocket(name, bind));
  if (listen(socket.get(), SOMAXCONN) != 0) return SystemError("cannot listen on " + name);
  return socket;
}

absl::StatusOr<Descriptor> ConnectUnix(const std::string& name) {
  return OpenUnixSocket(name, ConnectInTurn);
}

bool PeerIsSameUser(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

absl::Status SendDescriptor(const Descriptor& socket, int descriptor) {
  DescriptorMessage message;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(int));
  if (sendmsg(socket.get(), &message.header, MSG_NOSIGNAL) != 1) return SystemError("sendmsg");
  return absl::OkStatus();
}

absl::StatusOr<Descriptor> ReceiveDescriptor(const Descriptor& socket) {
  RETURN_IF_ERROR(WaitForSocket(socket, Direction::kRead, kConnectTimeout));
  DescriptorMessage message;
  const bool received = recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC) == 1;
  const cmsghdr* rights = received ? CMSG_FIRSTHDR(&message.header) : nullptr;
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) {
    return Unavailable("the peer offered no shared memory");
  }
  int descriptor = -1;
  std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(int));
  return Descriptor(descriptor);
}

}  // namespace tandem::transport
