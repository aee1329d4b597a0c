// Accepts a socket's connections, and holds each until its peer has proven who it is.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <thread>

#include "base/awake_clock.h"
#include "transport/socket.h"

namespace tandem::transport {

struct LobbyOptions {
  // What the log calls the socket, such as "the tcp link".
  std::string name;
  // It holds this many silent connections, and as many others that have begun to prove themselves.
  size_t capacity = 128;
  // How long a connection may stay unproven.
  std::chrono::milliseconds timeout = std::chrono::seconds(10);
};

// One thread serves all unproven connections. A new connection is never turned away: when there are
// too many, the oldest is closed. Silent connections displace only each other. The log gets at most
// one line in ten seconds about those that were closed.
class Lobby {
 public:
  enum class Progress {
    // The peer has sent nothing that counts.
    kSilent,
    kBegun,
    // Someone else now reads a copy of the descriptor, and calls Admit if the peer proves itself.
    kHandedOver,
    // The reader has taken the descriptor.
    kProven,
    kRefused,
  };
  // Called on the lobby's thread whenever a connection can be read. It must not block. Each
  // connection has its own copy of the function, which can so keep that connection's state.
  using Reader = std::function<Progress(Descriptor& socket)>;

  Lobby(Descriptor listener, LobbyOptions options, Reader reader);
  // Closes the listener and all unproven connections.
  ~Lobby();

  // Says that the peer of a connection that was handed over has proven itself, so that the lobby
  // will not close it. Returns false if it has just done so. Any thread may call this, repeatedly.
  bool Admit(const Address& peer);

 private:
  struct Visitor {
    Descriptor socket;
    // Empty for a Unix socket.
    std::string peer;
    Reader reader;
    AwakeClock::Time arrived;
    Progress progress = Progress::kSilent;
    bool admitted = false;
  };
  using Visitors = std::list<Visitor>;

  void Run(const std::stop_token& stop);
  // Waits for a connection or its bytes, and calls the readers.
  void ReadVisitors();
  void AcceptVisitors(AwakeClock::Time now);
  // Removes those that are proven, refused, late, or too many.
  void RemoveVisitors(AwakeClock::Time now);
  void LogRefusals();

  const Descriptor listener_;
  const LobbyOptions options_;
  const Reader reader_;
  // The thread looks at the clock this often while it has visitors.
  const std::chrono::milliseconds tick_;

  std::mutex mutex_;
  // Oldest first. Only the lobby's thread changes the list, so it reads it without the lock. The
  // lock guards those changes, and `admitted`.
  Visitors visitors_;
  // The peers of the last connections that were closed after they had been handed over.
  std::deque<std::string> dismissed_;

  // Only the lobby's thread uses these.
  int unlogged_refusals_ = 0;
  std::string last_refused_;
  std::chrono::steady_clock::time_point next_log_;
  std::jthread thread_;
};

}  // namespace tandem::transport
