#include "worker/unit/leader_port.h"

#include <absl/strings/str_replace.h>
#include <fcntl.h>

#include <algorithm>
#include <utility>

#include "access/grpc.h"

namespace tandem::worker {

LeaderPort::LeaderPort(grpc::ServerBuilder& builder, const access::Credentials& credentials)
    : acceptor_(builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
          access::GuardCluster(credentials))) {}

void LeaderPort::StartAccepting(transport::Descriptor listener, int ranks) {
  const auto hand_over = [this](const transport::Descriptor& socket) {
    if (!transport::SetNoDelay(socket).ok()) return transport::Lobby::Progress::kRefused;
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{
        .fd = fcntl(socket.get(), F_DUPFD_CLOEXEC, 0)};
    if (connection.fd < 0) return transport::Lobby::Progress::kRefused;
    acceptor_->HandleNewConnection(&connection);
    return transport::Lobby::Progress::kHandedOver;
  };
  transport::LobbyOptions options{.name = "--leader"};
  // All ranks may dial at once.
  options.capacity = std::max<size_t>(options.capacity, ranks);
  const std::lock_guard lock(mutex_);
  lobby_ = std::make_unique<transport::Lobby>(std::move(listener), options, hand_over);
}

void LeaderPort::StopAccepting() {
  // The lobby is destroyed without the lock, since its thread may be running a handler.
  std::unique_ptr<transport::Lobby> lobby;
  const std::lock_guard lock(mutex_);
  lobby.swap(lobby_);
}

bool LeaderPort::Admit(const grpc::ServerContextBase& call) {
  // Such as "ipv4:127.0.0.1:5" or "ipv6:%5B::1%5D:5".
  const std::string uri = call.peer();
  const absl::StatusOr<Address> peer = Address::Parse(
      absl::StrReplaceAll(uri.substr(uri.find(':') + 1), {{"%5B", "["}, {"%5D", "]"}}));
  const std::lock_guard lock(mutex_);
  return peer.ok() && (lobby_ == nullptr || lobby_->Admit(*peer));
}

}  // namespace tandem::worker
