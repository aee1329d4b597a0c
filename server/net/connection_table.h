#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/address.h"

namespace tandem::server {

// Each port gets a share of the process's file descriptors, so that a full port leaves the others
// working. There are two API ports, HTTP and gRPC, and one port that workers join.
inline constexpr int kApiDescriptorPercent = 40;
inline constexpr int kJoinDescriptorPercent = 10;

// Raises `ulimit -n` to the hard limit.
void RaiseDescriptorLimit();

// The connections of one port. When there are too many, it shuts down the least recently used of
// those that carry no request, and then of those whose clients have stopped reading. The server
// that owns such a socket sees it end, and closes it. Thread-safe.
//
// gRPC 1.51 cannot do this itself. It limits a connection's idle time, age and handshake, and
// grpc_server.cc uses what fits. But it has no limit on the number of connections, no way to close
// a chosen one, and no notice when it closes one. So the table is given each socket on its way to
// gRPC, and remembers its inode, to tell later whether the descriptor still names that socket.
class ConnectionTable {
  struct Entry;

 public:
  enum class Use {
    // The connection is shut down only if all of its requests are stuck in a write.
    kRequest,
    // For long calls that need no key, such as watching health. The connection has no timeout, but
    // may be shut down to make room.
    kWatch,
  };

  // One use of a connection, which lasts until this is destroyed. It may outlive the table.
  class Lease {
   public:
    Lease(std::vector<std::shared_ptr<Entry>> entries, Use use);
    ~Lease();

    // Says whether a write is waiting for the client to take it.
    void SetWriting(bool writing);

   private:
    const std::vector<std::shared_ptr<Entry>> entries_;
    const Use use_;
    std::atomic<bool> writing_ = false;
  };

  // A connection is shut down when it has been out of use, or stuck in a write, for `timeout`.
  ConnectionTable(int descriptor_percent, std::optional<std::chrono::seconds> timeout,
                  size_t max_connections = SIZE_MAX);
  ~ConnectionTable();

  // Returns false if there is no room, because all other connections carry requests.
  bool Add(int socket, const Address& peer);
  std::unique_ptr<Lease> Hold(const Address& peer, Use use);
  // Forgets the connections that their owners have closed, and applies the timeout.
  void Sweep();

 private:
  using Entries = std::multimap<std::string, std::shared_ptr<Entry>>;

  // These three need the lock.
  void ForgetClosed();
  void ShutDownOldest(size_t count);
  void ShutDown(const Entry& entry) const;

  const int descriptor_percent_;
  const std::optional<std::chrono::seconds> timeout_;
  const size_t max_connections_;
  // ShutDown needs a copy of a descriptor, also when the process has none left. So `spare_`
  // reserves a number for that copy, and in between refers to the file of `placeholder_`.
  const int placeholder_;
  const int spare_;
  std::mutex mutex_;
  // Keyed by the peer's address, which is all that gRPC tells of a call's connection.
  Entries entries_;
};

}  // namespace tandem::server
