#include "transport/kv/serve_streams.h"

#include <sys/socket.h>

#include <atomic>
#include <cerrno>
#include <list>
#include <thread>
#include <utility>

namespace tandem::transport {
namespace {

// Connections beyond this number are closed at once.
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
  StreamListener(const StreamLink& link, StreamLink::ListeningSocket listener,
                 std::function<void(Stream&)> serve)
      : link_(link),
        listener_(std::move(listener)),
        serve_(std::move(serve)),
        thread_([this](const std::stop_token& stop) { Run(stop); }) {}

  ~StreamListener() override {
    thread_.request_stop();
    shutdown(listener_.socket.get(), SHUT_RDWR);
  }

  std::string address() const override { return listener_.address; }

 private:
  void Run(const std::stop_token& stop) {
    std::list<Session> sessions;
    while (!stop.stop_requested()) {
      WaitForSocket(listener_.socket, Direction::kRead, std::nullopt).IgnoreError();
      sessions.remove_if([](const Session& session) { return session.ended(); });
      Descriptor socket(
          accept4(listener_.socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!socket.valid()) {
        // When descriptors have run out, the socket stays readable, and this loop would spin.
        if (errno == EMFILE || errno == ENFILE) {
          std::this_thread::sleep_for(std::chrono::milliseconds(100));
        }
      } else if (sessions.size() < kMaxSenders) {
        // If this fails, the sender sees the connection end and tries its next link.
        auto stream = link_.Accept(std::move(socket));
        if (stream.ok()) sessions.emplace_back(*std::move(stream), serve_);
      }
    }
  }

  const StreamLink& link_;
  const StreamLink::ListeningSocket listener_;
  const std::function<void(Stream&)> serve_;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> ServeStreams(const StreamLink& link,
                                                       const ListenAddress& address,
                                                       std::function<void(Stream&)> serve) {
  ASSIGN_OR_RETURN(StreamLink::ListeningSocket listener, link.OpenListeningSocket(address));
  return std::make_unique<StreamListener>(link, std::move(listener), std::move(serve));
}

}  // namespace tandem::transport
