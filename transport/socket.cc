#include "transport/socket.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <functional>
#include <memory>

#include "transport/wait_while_awake.h"

namespace tandem::transport {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<AddressList> LookUp(const Address& address, int type) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = type};
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &list);
  if (error != 0) return Unavailable("cannot resolve {}: {}", address.host, gai_strerror(error));
  return AddressList(list, freeaddrinfo);
}

absl::StatusOr<Address> NumericAddress(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const int error = getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                                NI_NUMERICHOST | NI_NUMERICSERV);
  if (error != 0) return Internal("cannot print an address: {}", gai_strerror(error));
  return Address{host.data(), static_cast<uint16_t>(std::stoi(port.data()))};
}

// `get` is getsockname or getpeername.
absl::StatusOr<Address> AddressOfEnd(const Descriptor& socket,
                                     int (*get)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  if (get(socket.get(), address, &size) != 0) return SystemError("cannot get a socket's address");
  if (storage.ss_family == AF_UNIX) return InvalidArgument("a Unix socket has no IP address");
  return NumericAddress(address, size);
}

// Returns a socket for the first of the name's addresses on which `set_up` works. When it fails,
// it leaves the cause in errno.
absl::StatusOr<Descriptor> OpenSocket(
    const Address& address, int type, std::string_view verb,
    const std::function<bool(const Descriptor&, const addrinfo&)>& set_up) {
  ASSIGN_OR_RETURN(const AddressList list, LookUp(address, type));
  int error = 0;
  for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next) {
    Descriptor opened(socket(entry->ai_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (opened.valid() && set_up(opened, *entry)) return opened;
    error = errno;
  }
  return Unavailable("cannot {} {}: {}", verb, address.ToString(), ErrnoText(error));
}

bool Bind(const Descriptor& socket, const addrinfo& entry) {
  const int on = 1;
  return setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
         bind(socket.get(), entry.ai_addr, entry.ai_addrlen) == 0;
}

bool BindAndListen(const Descriptor& socket, const addrinfo& entry) {
  return Bind(socket, entry) && listen(socket.get(), SOMAXCONN) == 0;
}

bool ConnectInTime(const Descriptor& socket, const addrinfo& entry) {
  if (connect(socket.get(), entry.ai_addr, entry.ai_addrlen) == 0) return true;
  if (errno != EINPROGRESS) return false;
  int error = ETIMEDOUT;
  socklen_t size = sizeof error;
  if (WaitForSocket(socket, Direction::kWrite, kConnectTimeout).ok()) {
    getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  }
  errno = error;
  return error == 0;
}

}  // namespace

Descriptor::~Descriptor() {
  if (valid()) close(fd_);
}

absl::Status SystemError(std::string_view what) {
  return Unavailable("{}: {}", what, ErrnoText(errno));
}

absl::Status WaitForSocket(const Descriptor& socket, Direction direction, Timeout timeout) {
  pollfd entry{.fd = socket.get(), .events = POLLIN};
  if (direction == Direction::kWrite) entry.events = POLLOUT;
  return WaitForAny({&entry, 1}, timeout, "the peer");
}

absl::Status WaitForAny(std::span<pollfd> watched, Timeout timeout, std::string_view awaited) {
  int ready = 0;
  const auto wait = [&](std::chrono::milliseconds slice) {
    do {
      ready = poll(watched.data(), watched.size(), static_cast<int>(slice.count()));
    } while (ready < 0 && errno == EINTR);
    return ready != 0;
  };
  if (!timeout) {
    wait(std::chrono::milliseconds(-1));
  } else if (!WaitWhileAwake(*timeout, wait)) {
    return Unavailable("{} did nothing for {} ms", awaited, timeout->count());
  }
  return ready > 0 ? absl::OkStatus() : SystemError("poll");
}

absl::StatusOr<size_t> MoveBytes(const Descriptor& socket, Direction direction,
                                 std::span<std::byte> bytes) {
  const ssize_t moved = direction == Direction::kRead
                            ? recv(socket.get(), bytes.data(), bytes.size(), 0)
                            : send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (moved > 0) return moved;
  if (moved == 0) return Unavailable("the peer closed the connection");
  if (errno == EAGAIN || errno == EINTR) return 0;
  return SystemError("the connection broke");
}

absl::StatusOr<std::vector<Address>> Resolve(const Address& name) {
  ASSIGN_OR_RETURN(const AddressList list, LookUp(name, SOCK_STREAM));
  std::vector<Address> addresses;
  for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next) {
    ASSIGN_OR_RETURN(const Address address, NumericAddress(entry->ai_addr, entry->ai_addrlen));
    if (std::ranges::find(addresses, address) == addresses.end()) addresses.push_back(address);
  }
  return addresses;
}

absl::StatusOr<Descriptor> ListenTcp(const Address& address) {
  return OpenSocket(address, SOCK_STREAM, "listen on", BindAndListen);
}

absl::StatusOr<Descriptor> HoldTcpPort(const Address& address) {
  return OpenSocket(address, SOCK_STREAM, "take a port on", Bind);
}

absl::StatusOr<Descriptor> ConnectTcp(const Address& address) {
  return OpenSocket(address, SOCK_STREAM, "connect to", ConnectInTime);
}

absl::StatusOr<Address> LocalAddress(const Descriptor& socket) {
  return AddressOfEnd(socket, getsockname);
}

absl::StatusOr<Address> PeerAddress(const Descriptor& socket) {
  return AddressOfEnd(socket, getpeername);
}

absl::Status SetNoDelay(const Descriptor& socket) {
  const int on = 1;
  if (setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0) {
    return SystemError("cannot set TCP_NODELAY");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> LocalHostToward(const Address& peer) {
  // Connecting a datagram socket only chooses the route.
  ASSIGN_OR_RETURN(const Descriptor socket,
                   OpenSocket(peer, SOCK_DGRAM, "find a route to", ConnectInTime));
  ASSIGN_OR_RETURN(const Address local, LocalAddress(socket));
  return local.host;
}

}  // namespace tandem::transport
