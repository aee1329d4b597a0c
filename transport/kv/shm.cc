// The shm link. Its address is a random name among Linux's abstract Unix sockets, so dialling it
// from another machine or network namespace fails at once.
#include <utility>

#include "base/random.h"
#include "transport/shm_stream.h"
#include "transport/stream_link.h"
#include "transport/unix_socket.h"

namespace tandem::transport {
namespace {

class Shm final : public StreamLink {
 public:
  std::string_view name() const override { return "shm"; }

  absl::StatusOr<Listener> OpenListener(const ListenAddress& /*address*/) const override {
    std::string name = fmt::format("tandem-kv-{:016x}", RandomBits());
    ASSIGN_OR_RETURN(Descriptor socket, ListenUnix(name));
    return Listener{std::move(socket), std::move(name)};
  }

  absl::StatusOr<std::unique_ptr<Stream>> Accept(Descriptor socket) const override {
    return OfferSharedStream(std::move(socket));
  }

  absl::StatusOr<std::unique_ptr<Stream>> Connect(const std::string& address) const override {
    ASSIGN_OR_RETURN(Descriptor socket, ConnectUnix(address));
    return TakeSharedStream(std::move(socket));
  }
};

}  // namespace

const StreamLink& ShmLink() {
  static const Shm kLink;
  return kLink;
}

}  // namespace tandem::transport
