// Clients' byte streams, plain or in TLS, and the threads that drive them.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "access/credentials.h"

namespace tandem::server {

// Its callbacks run one at a time, and only they may call anything but Post. One read and one write
// may be pending together. A pending callback must keep the stream and its buffer alive.
class ClientStream {
 public:
  // Is given the number of bytes transferred, or 0 if the stream has ended or failed.
  using Done = std::function<void(size_t)>;

  virtual ~ClientStream() = default;

  virtual void Post(std::function<void()> callback) = 0;
  // Must come first. `done` is given 1 on success.
  virtual void Handshake(Done done) = 0;
  virtual void ReadSome(std::span<char> buffer, Done done) = 0;
  virtual void WriteAll(std::string_view bytes, Done done) = 0;
  // Waits, without reading, until the connection breaks or is closed.
  virtual void AwaitFailure(Done done) = 0;
  // Replaces the earlier timer. `expired` need not keep the stream alive.
  virtual void SetTimer(std::chrono::steady_clock::time_point time,
                        std::function<void()> expired) = 0;
  // Tells the client that nothing more will come.
  virtual void ShutDownSend() = 0;
  // Closes the socket, which ends the pending operations.
  virtual void Close() = 0;
};

// Destroying it stops the threads and destroys all pending callbacks.
class StreamPool {
 public:
  // 0 threads stands for half of the cores, from 2 to 8.
  static std::unique_ptr<StreamPool> Start(const access::Credentials& credentials, int threads);
  virtual ~StreamPool() = default;

  // Takes ownership of a connected socket, on any thread. Returns null if that fails.
  virtual std::unique_ptr<ClientStream> Adopt(int socket, bool ipv6) = 0;
};

}  // namespace tandem::server
