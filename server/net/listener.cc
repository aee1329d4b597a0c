#include "server/net/listener.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>
#include <string>

namespace tandem::server {

absl::StatusOr<Listener> Listener::Open(const Address& address) {
  const auto failure = [&](std::string_view cause) {
    return Unavailable("cannot listen on {}: {}", address.ToString(), cause);
  };
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int error = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found)) {
    return failure(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  // For a name with both kinds of address, such as localhost, IPv4 works on more machines.
  const addrinfo* chosen = found;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = found;

  Listener listener(socket(chosen->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int fd = listener.socket_;
  const int on = 1;
  sockaddr_storage storage{};
  auto* bound = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      bind(fd, chosen->ai_addr, chosen->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0 ||
      getsockname(fd, bound, &size) != 0) {
    return failure(ErrnoText(errno));
  }
  listener.address_ = NumericAddress(storage);
  return listener;
}

Address NumericAddress(const sockaddr_storage& address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> service{};
  TANDEM_CHECK(getnameinfo(reinterpret_cast<const sockaddr*>(&address), sizeof address, host.data(),
                           host.size(), service.data(), service.size(),
                           NI_NUMERICHOST | NI_NUMERICSERV) == 0);
  return {host.data(), static_cast<uint16_t>(std::stoi(service.data()))};
}

Listener::~Listener() {
  if (socket_ >= 0) close(socket_);
}

}  // namespace tandem::server
