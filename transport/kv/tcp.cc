// The tcp link. The kernel copies straight from the sender's blocks and into the receiver's.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <utility>

#include "transport/kv/stream_link.h"

namespace tandem::transport {
namespace {

class TcpLink final : public StreamLink {
 public:
  using StreamLink::StreamLink;

  std::string_view name() const override { return "tcp"; }

  absl::StatusOr<ListeningSocket> OpenListeningSocket(const ListenAddress& address) const override {
    ASSIGN_OR_RETURN(Descriptor socket, ListenTcp(address.bind));
    ASSIGN_OR_RETURN(Address local, LocalAddress(socket));
    if (!address.advertised_host.empty()) local.host = address.advertised_host;
    return ListeningSocket{std::move(socket), local.ToString()};
  }

  absl::StatusOr<std::unique_ptr<Stream>> Accept(Descriptor socket) const override {
    const auto set = [&](int level, int option, int value) {
      return setsockopt(socket.get(), level, option, &value, sizeof value) == 0;
    };
    // A commit must not wait for Nagle's algorithm, and keepalives notice a machine that vanished.
    constexpr int kProbeSeconds = 10;
    RETURN_IF_ERROR(SetNoDelay(socket));
    if (!set(SOL_SOCKET, SO_KEEPALIVE, 1) || !set(IPPROTO_TCP, TCP_KEEPIDLE, kProbeSeconds) ||
        !set(IPPROTO_TCP, TCP_KEEPINTVL, kProbeSeconds)) {
      return SystemError("cannot set TCP options");
    }
    return std::make_unique<Stream>(std::move(socket));
  }

  absl::StatusOr<Descriptor> OpenSocket(const std::string& address) const override {
    ASSIGN_OR_RETURN(const Address parsed, Address::Parse(address));
    return ConnectTcp(parsed);
  }

  absl::StatusOr<std::unique_ptr<Stream>> Attach(Descriptor socket) const override {
    return Accept(std::move(socket));
  }
};

}  // namespace

std::shared_ptr<const StreamLink> MakeTcpLink(Timeouts::Duration timeout) {
  return std::make_shared<TcpLink>(timeout);
}

}  // namespace tandem::transport
