// The shm link. Its address is a random name among Linux's abstract Unix sockets, so connecting to
// it from another machine or network namespace fails at once.
#include <utility>

#include "base/random.h"
#include "transport/kv/shm_stream.h"
#include "transport/kv/stream_link.h"
#include "transport/unix_socket.h"

namespace tandem::transport {
namespace {

class ShmLink final : public StreamLink {
 public:
  using StreamLink::StreamLink;

  std::string_view name() const override { return "shm"; }

  absl::StatusOr<ListeningSocket> OpenListeningSocket(
      const ListenAddress& /*address*/) const override {
    std::string name = fmt::format("tandem-kv-{:016x}", RandomBits());
    ASSIGN_OR_RETURN(Descriptor socket, ListenUnix(name));
    return ListeningSocket{std::move(socket), std::move(name)};
  }

  absl::StatusOr<std::unique_ptr<Stream>> Accept(Descriptor socket) const override {
    return CreateSharedStream(std::move(socket));
  }

  absl::StatusOr<Descriptor> OpenSocket(const std::string& address) const override {
    return ConnectUnix(address);
  }

  absl::StatusOr<std::unique_ptr<Stream>> Attach(Descriptor socket) const override {
    return AttachSharedStream(std::move(socket));
  }
};

}  // namespace

std::shared_ptr<const StreamLink> MakeShmLink(Timeouts::Duration timeout) {
  return std::make_shared<ShmLink>(timeout);
}

}  // namespace tandem::transport
