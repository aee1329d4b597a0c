#include "transport/kv/serve_streams.h"

#include <atomic>
#include <list>
#include <thread>
#include <utility>

namespace tandem::transport {
namespace {

// Admitted connections beyond this number are closed at once.
constexpr size_t kMaxSenders = 1024;

class Session {
 public:
  Session(std::unique_ptr<Stream> stream, const std::function<void(Stream&)>& serve)
      : stream_(std::move(stream)), thread_([this, &serve] {
          serve(*stream_);
          stream_->Interrupt();
          ended_ = true;
        }) {}
  ~Session() { stream_->Interrupt(); }

  bool ended() const { return ended_; }

 private:
  const std::unique_ptr<Stream> stream_;
  std::atomic<bool> ended_ = false;
  std::jthread thread_;
};

class StreamListener final : public Listener {
 public:
  StreamListener(const StreamLink& link, std::string_view name,
                 StreamLink::ListeningSocket listener, const std::string& secret,
                 std::function<void(Stream&)> serve)
      : link_(link),
        address_(std::move(listener.address)),
        serve_(std::move(serve)),
        gate_(OpenGate(
            std::move(listener.socket), secret, {.name = fmt::format("the {} link", name)},
            [this](Descriptor socket, uint64_t /*label*/) { Serve(std::move(socket)); })) {}

  std::string address() const override { return address_; }

 private:
  void Serve(Descriptor socket) {
    sessions_.remove_if([](const Session& session) { return session.ended(); });
    if (sessions_.size() >= kMaxSenders) return;
    // If this fails, the sender sees the connection end and tries its next link.
    auto stream = link_.Accept(std::move(socket));
    if (stream.ok()) sessions_.emplace_back(*std::move(stream), serve_);
  }

  const StreamLink& link_;
  const std::string address_;
  const std::function<void(Stream&)> serve_;
  // Only the gate's thread uses it.
  std::list<Session> sessions_;
  const std::unique_ptr<Lobby> gate_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> ServeStreams(const StreamLink& link,
                                                       std::string_view name,
                                                       const ListenAddress& address,
                                                       const std::string& secret,
                                                       std::function<void(Stream&)> serve) {
  ASSIGN_OR_RETURN(StreamLink::ListeningSocket listener, link.OpenListeningSocket(address));
  return std::make_unique<StreamListener>(link, name, std::move(listener), secret,
                                          std::move(serve));
}

}  // namespace tandem::transport
