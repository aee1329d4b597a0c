#include "server/net/connection_table.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <vector>

namespace tandem::server {
namespace {

using SteadyClock = std::chrono::steady_clock;

// Connections cost memory too, so more descriptors than this go unused.
constexpr rlim_t kMaxDescriptors = 40'000;

rlimit DescriptorLimit() {
  rlimit limit{};
  TANDEM_CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  return limit;
}

// The owner may close a socket at any time, and its number may then name something else.
using FileId = std::pair<dev_t, ino_t>;

FileId IdOf(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 ? FileId(status.st_dev, status.st_ino) : FileId();
}

// gRPC and the system spell IPv6 zones and IPv4-mapped addresses differently.
std::string KeyOf(const Address& peer) {
  std::string host = peer.host.substr(0, peer.host.find('%'));
  if (host.find('.') != std::string::npos) host.erase(0, host.rfind(':') + 1);
  return fmt::format("{} {}", host, peer.port);
}

}  // namespace

struct ConnectionTable::Entry {
  explicit Entry(int socket) : socket(socket), id(IdOf(socket)) {}

  const int socket;
  const FileId id;
  std::atomic<int> requests = 0;
  std::atomic<int> watches = 0;
  std::atomic<SteadyClock::time_point> last_used = SteadyClock::now();
};

void RaiseDescriptorLimit() {
  rlimit limit = DescriptorLimit();
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

ConnectionTable::ConnectionTable(int descriptor_percent,
                                 std::optional<std::chrono::seconds> timeout)
    : descriptor_percent_(descriptor_percent),
      timeout_(timeout),
      placeholder_(eventfd(0, EFD_CLOEXEC)),
      spare_(eventfd(0, EFD_CLOEXEC)) {}

ConnectionTable::~ConnectionTable() {
  close(spare_);
  close(placeholder_);
}

bool ConnectionTable::Add(int socket, const Address& peer) {
  const size_t max =
      std::min(DescriptorLimit().rlim_cur, kMaxDescriptors) * descriptor_percent_ / 100;
  const std::lock_guard lock(mutex_);
  if (entries_.size() >= max) {
    ForgetClosed();
    // Evicting several at once saves a search of the table for each connection of a flood.
    const size_t kept = max - (max + 15) / 16;
    if (entries_.size() > kept) ShutDownOldest(entries_.size() - kept);
    if (entries_.size() >= max) return false;
  }
  entries_.emplace(KeyOf(peer), std::make_shared<Entry>(socket));
  return true;
}

std::shared_ptr<void> ConnectionTable::Hold(const Address& peer, Use use) {
  const auto count = use == Use::kRequest ? &Entry::requests : &Entry::watches;
  std::vector<std::shared_ptr<Entry>> held;
  const std::lock_guard lock(mutex_);
  for (auto [at, end] = entries_.equal_range(KeyOf(peer)); at != end; ++at) {
    ++(*held.emplace_back(at->second).*count);
  }
  return {nullptr, [held = std::move(held), count](void*) {
            for (const std::shared_ptr<Entry>& entry : held) {
              entry->last_used = SteadyClock::now();
              --(*entry.*count);
            }
          }};
}

void ConnectionTable::Sweep() {
  const std::lock_guard lock(mutex_);
  ForgetClosed();
  if (!timeout_) return;
  const SteadyClock::time_point limit = SteadyClock::now() - *timeout_;
  std::erase_if(entries_, [&](const auto& item) {
    const Entry& entry = *item.second;
    const bool late = entry.requests + entry.watches == 0 && entry.last_used.load() < limit;
    if (late) ShutDown(entry);
    return late;
  });
}

void ConnectionTable::ForgetClosed() {
  std::erase_if(entries_,
                [](const auto& item) { return IdOf(item.second->socket) != item.second->id; });
}

void ConnectionTable::ShutDownOldest(size_t count) {
  std::multimap<SteadyClock::time_point, Entries::iterator> by_age;
  for (auto at = entries_.begin(); at != entries_.end(); ++at) {
    if (at->second->requests == 0) by_age.emplace(at->second->last_used, at);
  }
  for (const auto& [time, at] : by_age) {
    if (count-- == 0) break;
    ShutDown(*at->second);
    entries_.erase(at);
  }
}

void ConnectionTable::ShutDown(const Entry& entry) const {
  // The owner may close the descriptor between the check and the shutdown, and its number may then
  // name another socket. That cannot happen to a copy.
  if (dup3(entry.socket, spare_, O_CLOEXEC) < 0) return;
  if (IdOf(spare_) == entry.id) shutdown(spare_, SHUT_RDWR);
  dup3(placeholder_, spare_, O_CLOEXEC);
}

}  // namespace tandem::server
