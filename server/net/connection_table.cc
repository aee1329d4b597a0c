#include "server/net/connection_table.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace tandem::server {
namespace {

using SteadyClock = std::chrono::steady_clock;

// Connections cost memory too, so more descriptors than this go unused.
constexpr rlim_t kMaxDescriptors = 40'000;
// A write that has taken this long shows that its client is not reading.
constexpr std::chrono::seconds kStuckWriteTime{1};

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

  // Whether every request is stuck in a write, or there is none, and nothing has changed since.
  bool QuietSince(SteadyClock::time_point time) const {
    return writes >= requests && last_used.load() < time;
  }

  const int socket;
  const FileId id;
  std::atomic<int> requests = 0;
  // How many of the requests are in a write.
  std::atomic<int> writes = 0;
  std::atomic<int> watches = 0;
  std::atomic<SteadyClock::time_point> last_used = SteadyClock::now();
};

ConnectionTable::Lease::Lease(std::vector<std::shared_ptr<Entry>> entries, Use use)
    : entries_(std::move(entries)), use_(use) {
  for (const auto& entry : entries_) ++(use_ == Use::kRequest ? entry->requests : entry->watches);
}

ConnectionTable::Lease::~Lease() {
  SetWriting(false);
  for (const auto& entry : entries_) {
    entry->last_used = SteadyClock::now();
    --(use_ == Use::kRequest ? entry->requests : entry->watches);
  }
}

void ConnectionTable::Lease::SetWriting(bool writing) {
  if (use_ != Use::kRequest || writing_.exchange(writing) == writing) return;
  for (const auto& entry : entries_) {
    if (writing) entry->last_used = SteadyClock::now();
    entry->writes += writing ? 1 : -1;
  }
}

void RaiseDescriptorLimit() {
  rlimit limit = DescriptorLimit();
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

ConnectionTable::ConnectionTable(int descriptor_percent,
                                 std::optional<std::chrono::seconds> timeout,
                                 size_t max_connections)
    : descriptor_percent_(descriptor_percent),
      timeout_(timeout),
      max_connections_(max_connections),
      placeholder_(eventfd(0, EFD_CLOEXEC)),
      spare_(eventfd(0, EFD_CLOEXEC)) {}

ConnectionTable::~ConnectionTable() {
  close(spare_);
  close(placeholder_);
}

bool ConnectionTable::Add(int socket, const Address& peer) {
  const size_t max =
      std::min(max_connections_,
               std::min(DescriptorLimit().rlim_cur, kMaxDescriptors) * descriptor_percent_ / 100);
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

std::unique_ptr<ConnectionTable::Lease> ConnectionTable::Hold(const Address& peer, Use use) {
  std::vector<std::shared_ptr<Entry>> held;
  const std::lock_guard lock(mutex_);
  for (auto [at, end] = entries_.equal_range(KeyOf(peer)); at != end; ++at) {
    held.push_back(at->second);
  }
  return std::make_unique<Lease>(std::move(held), use);
}

void ConnectionTable::Sweep() {
  const std::lock_guard lock(mutex_);
  ForgetClosed();
  if (!timeout_) return;
  const SteadyClock::time_point limit = SteadyClock::now() - *timeout_;
  std::erase_if(entries_, [&](const auto& item) {
    const Entry& entry = *item.second;
    const bool late = entry.watches == 0 && entry.QuietSince(limit);
    if (late) ShutDown(entry);
    return late;
  });
}

void ConnectionTable::ForgetClosed() {
  std::erase_if(entries_,
                [](const auto& item) { return IdOf(item.second->socket) != item.second->id; });
}

void ConnectionTable::ShutDownOldest(size_t count) {
  const SteadyClock::time_point stuck = SteadyClock::now() - kStuckWriteTime;
  // Those that carry no request sort first.
  std::multimap<std::pair<bool, SteadyClock::time_point>, Entries::iterator> by_age;
  for (auto at = entries_.begin(); at != entries_.end(); ++at) {
    const Entry& entry = *at->second;
    const bool busy = entry.requests > 0;
    if (!busy || entry.QuietSince(stuck))
      by_age.emplace(std::pair(busy, entry.last_used.load()), at);
  }
  for (const auto& [age, at] : by_age) {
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
