#include "transport/lobby.h"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

namespace tandem::transport {
namespace {

constexpr std::chrono::seconds kRefusalLogPeriod{10};

// Libraries differ in how they spell an IPv6 zone and an IPv4-mapped address, so the key has no
// zone, and plain IPv4.
std::string PeerKey(const Address& peer) {
  std::string host = peer.host.substr(0, peer.host.find('%'));
  if (host.find('.') != std::string::npos) host.erase(0, host.rfind(':') + 1);
  return Address{host, peer.port}.ToString();
}

}  // namespace

Lobby::Lobby(Descriptor listener, LobbyOptions options, Reader reader)
    : listener_(std::move(listener)),
      options_(std::move(options)),
      reader_(std::move(reader)),
      tick_(std::clamp(options_.timeout / 10, std::chrono::milliseconds(1),
                       std::chrono::milliseconds(1000))),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

Lobby::~Lobby() {
  thread_.request_stop();
  shutdown(listener_.get(), SHUT_RDWR);
}

bool Lobby::Admit(const Address& peer) {
  const std::string key = PeerKey(peer);
  const std::lock_guard lock(mutex_);
  bool found = false;
  for (Visitor& visitor : visitors_) {
    if (visitor.peer == key) found = visitor.admitted = true;
  }
  return found || std::ranges::count(dismissed_, key) == 0;
}

void Lobby::Run(const std::stop_token& stop) {
  AwakeClock clock(2 * tick_);
  while (!stop.stop_requested()) {
    ReadVisitors();
    clock.Advance(std::chrono::steady_clock::now());
    AcceptVisitors(clock.now());
    RemoveVisitors(clock.now());
    LogRefusals();
  }
}

void Lobby::ReadVisitors() {
  std::vector<pollfd> watched{{listener_.get(), POLLIN}};
  for (const Visitor& visitor : visitors_) {
    // poll skips a negative descriptor.
    const bool ours = visitor.progress != Progress::kHandedOver;
    watched.push_back({ours ? visitor.socket.get() : -1, POLLIN});
  }
  const bool idle = visitors_.empty() && unlogged_refusals_ == 0;
  if (poll(watched.data(), watched.size(), idle ? -1 : static_cast<int>(tick_.count())) <= 0)
    return;
  auto entry = watched.begin();
  for (Visitor& visitor : visitors_) {
    if ((++entry)->revents != 0) visitor.progress = visitor.reader(visitor.socket);
  }
}

void Lobby::AcceptVisitors(AwakeClock::Time now) {
  // Only a few come in at a time, so that each has its turns to be read before it is displaced.
  for (size_t i = 0; i <= options_.capacity / 8; ++i) {
    Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket.valid()) {
      if (errno != EMFILE && errno != ENFILE) return;
      // The process is out of descriptors. The listener stays readable, so the thread would spin.
      const auto oldest = std::ranges::find(visitors_, Progress::kSilent, &Visitor::progress);
      if (oldest == visitors_.end()) return std::this_thread::sleep_for(tick_ / 10);
      // A connection that came in just now has not been read yet.
      if (i == 0) oldest->progress = Progress::kRefused;
      return;
    }
    const absl::StatusOr<Address> peer = PeerAddress(socket);
    const std::lock_guard lock(mutex_);
    visitors_.push_back({std::move(socket), peer.ok() ? PeerKey(*peer) : "", reader_, now});
    std::erase(dismissed_, visitors_.back().peer);
  }
}

void Lobby::RemoveVisitors(AwakeClock::Time now) {
  size_t silent = 0;
  size_t begun = 0;
  const std::lock_guard lock(mutex_);
  // It goes from the newest to the oldest, so the oldest are those beyond the capacity.
  for (auto at = visitors_.end(); at != visitors_.begin();) {
    const Visitor& visitor = *--at;
    if (!visitor.admitted && visitor.progress != Progress::kProven) {
      size_t& kept = visitor.progress == Progress::kSilent ? silent : begun;
      if (visitor.progress != Progress::kRefused && now - visitor.arrived < options_.timeout &&
          ++kept <= options_.capacity) {
        continue;
      }
      if (visitor.progress == Progress::kHandedOver) {
        // Closing would not end a connection of which there is another descriptor.
        shutdown(visitor.socket.get(), SHUT_RDWR);
        dismissed_.push_back(visitor.peer);
        if (dismissed_.size() > 8 * options_.capacity) dismissed_.pop_front();
      }
      ++unlogged_refusals_;
      last_refused_ = visitor.peer;
    }
    at = visitors_.erase(at);
  }
}

void Lobby::LogRefusals() {
  const auto now = std::chrono::steady_clock::now();
  if (unlogged_refusals_ == 0 || now < next_log_) return;
  next_log_ = now + kRefusalLogPeriod;
  spdlog::warn("{} closed connections that proved no credential: {}, the last from {}",
               options_.name, std::exchange(unlogged_refusals_, 0),
               last_refused_.empty() ? "this machine" : last_refused_);
}

}  // namespace tandem::transport
