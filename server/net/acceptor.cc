#include "server/net/acceptor.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cerrno>

#include "base/pause.h"
#include "base/stopwatch.h"

namespace tandem::server {
namespace {

constexpr int kSweepMilliseconds = 1000;
constexpr std::chrono::milliseconds kDescriptorWait{5};

void SetSocketOptions(int socket) {
  const auto set = [&](int level, int option, int value) {
    setsockopt(socket, level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  // The kernel probes a silent peer after 30 s, and gives up on it 60 s later. This ends the
  // requests of a client whose machine has vanished, and keeps a waiting connection in the tables
  // of NATs.
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set(IPPROTO_TCP, TCP_KEEPCNT, 6);
}

}  // namespace

Acceptor::Acceptor(Listener listener, ConnectionTable& table, Serve serve)
    : listener_(std::move(listener)),
      table_(table),
      serve_(std::move(serve)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

Acceptor::~Acceptor() {
  thread_.request_stop();
  shutdown(listener_.descriptor(), SHUT_RDWR);
}

void Acceptor::Run(const std::stop_token& stop) {
  Stopwatch since_sweep;
  absl::Status problem;
  while (!stop.stop_requested()) {
    pollfd waiting{.fd = listener_.descriptor(), .events = POLLIN};
    if (poll(&waiting, 1, kSweepMilliseconds) > 0) {
      const absl::Status status = AcceptOne();
      // Connections that were shut down to make room are about to be closed.
      if (absl::IsUnavailable(status)) Pause(kDescriptorWait, stop);
      problem.Update(status);
    }
    if (since_sweep.seconds() * 1000 < kSweepMilliseconds) continue;
    since_sweep = {};
    table_.Sweep();
    if (problem.ok()) continue;
    spdlog::warn("cannot take a connection on {}: {}", listener_.address().ToString(),
                 Message(problem));
    problem = absl::OkStatus();
  }
}

absl::Status Acceptor::AcceptOne() {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  const int socket = accept4(listener_.descriptor(), reinterpret_cast<sockaddr*>(&storage), &size,
                             SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (socket < 0) {
    const bool scarce = errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM;
    return scarce ? Unavailable("{}", ErrnoText(errno)) : absl::OkStatus();
  }
  const Address peer = NumericAddress(storage);
  if (!table_.Add(socket, peer)) {
    close(socket);
    return ResourceExhausted("its share of the descriptors (ulimit -n) is in use");
  }
  SetSocketOptions(socket);
  serve_(socket, peer);
  return absl::OkStatus();
}

}  // namespace tandem::server
