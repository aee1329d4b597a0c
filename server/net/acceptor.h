#pragma once

#include <functional>
#include <thread>

#include "server/net/connection_table.h"
#include "server/net/listener.h"

namespace tandem::server {

// Accepts a port's connections on a thread of its own, until it is destroyed.
class Acceptor {
 public:
  // Takes ownership of the non-blocking socket. It must not block.
  using Serve = std::function<void(int socket, const Address& peer)>;

  // `table` must outlive this.
  Acceptor(Listener listener, ConnectionTable& table, Serve serve);
  ~Acceptor();

  uint16_t port() const { return listener_.address().port; }

 private:
  void Run(const std::stop_token& stop);
  // Returns an error if a connection was waiting and could not be accepted.
  absl::Status AcceptOne();

  const Listener listener_;
  ConnectionTable& table_;
  const Serve serve_;
  std::jthread thread_;
};

}  // namespace tandem::server
