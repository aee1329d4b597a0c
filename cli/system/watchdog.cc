#include "cli/system/watchdog.h"

#include <absl/strings/numbers.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdlib>

#include "base/pause.h"

namespace tandem::cli {
namespace {

constexpr std::string_view kHeartbeat = "WATCHDOG=1";
constexpr size_t kPathOffset = offsetof(sockaddr_un, sun_path);

transport::Descriptor DatagramSocket() {
  return transport::Descriptor(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

// Returns 0 if the variable is not a number.
int64_t NumberInVariable(const char* name) {
  const char* text = std::getenv(name);
  int64_t number = 0;
  return text != nullptr && absl::SimpleAtoi(text, &number) ? number : 0;
}

void SendHeartbeats(const std::stop_token& stop, const std::string& name,
                    std::chrono::milliseconds period) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name.copy(address.sun_path, sizeof address.sun_path);
  // The protocol writes an abstract name's leading zero byte as '@'.
  if (name.starts_with('@')) address.sun_path[0] = '\0';
  const transport::Descriptor sender = DatagramSocket();
  do {
    // A full queue holds enough heartbeats already, so a failure needs no handling.
    sendto(sender.get(), kHeartbeat.data(), kHeartbeat.size(), 0,
           reinterpret_cast<const sockaddr*>(&address), kPathOffset + length);
  } while (Pause(period, stop));
}

}  // namespace

std::jthread FeedWatchdog() {
  const char* name = std::getenv("NOTIFY_SOCKET");
  const int64_t timeout_ms = NumberInVariable("WATCHDOG_USEC") / 1000;
  const int64_t watched = NumberInVariable("WATCHDOG_PID");
  if (name == nullptr || timeout_ms <= 0 || (watched != 0 && watched != getpid())) return {};

  // A new thread inherits the mask. Without it, a SIGTERM could land there and end the process.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::jthread thread(SendHeartbeats, std::string(name),
                      std::chrono::milliseconds(std::max<int64_t>(timeout_ms / 10, 1)));
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

absl::StatusOr<Watchdog> Watchdog::Open(std::chrono::milliseconds timeout) {
  transport::Descriptor listener = DatagramSocket();
  sockaddr_un address{.sun_family = AF_UNIX};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  // Binding to an empty name makes Linux choose a free abstract one.
  if (!listener.valid() || bind(listener.get(), generic, kPathOffset) != 0 ||
      getsockname(listener.get(), generic, &size) != 0) {
    return transport::SystemError("cannot open a socket for a child's heartbeats");
  }
  std::string name(address.sun_path, size - kPathOffset);
  name.front() = '@';
  return Watchdog(std::move(listener), std::move(name), timeout);
}

void Watchdog::Configure(ProcessOptions& child) const {
  child.environment["NOTIFY_SOCKET"] = name_;
  child.environment["WATCHDOG_USEC"] = std::to_string(timeout_.count() * 1000);
  child.environment["WATCHDOG_PID"] = std::nullopt;
}

bool Watchdog::Expired() {
  // One read is enough, since calls come more often than heartbeats, and the queue is short.
  char byte = 0;
  silence_.Update(std::chrono::steady_clock::now(), recv(socket_.get(), &byte, 1, 0) > 0);
  return silence_.expired();
}

}  // namespace tandem::cli
