// Just enough of gRPC over HTTP/2 to load a router. gRPC's own client would take more time than the
// router does.
#pragma once

#include <google/protobuf/message_lite.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/address.h"

namespace tandem::bench {

using Clock = std::chrono::steady_clock;

// Runs connections on the thread that calls Poll.
class Poller {
 public:
  Poller();
  ~Poller();

  int descriptor() const { return epoll_; }
  // Lets the connections read that have something to read by `deadline`.
  void Poll(Clock::time_point deadline) const;

 private:
  const int epoll_;
};

// A TCP connection to an IPv4 address, with one call at a time. It reads no headers, takes 1 GiB in
// all, and aborts on any failure.
class Connection {
 public:
  Connection(const Poller& poller, const Address& address);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  virtual ~Connection();

  void Read();

 protected:
  // These two only queue. Read flushes what its callbacks have queued.
  void Call(std::string_view path);
  void Send(const google::protobuf::MessageLite& message, bool last = false);
  void Flush();

 private:
  virtual void OnMessage(std::string_view bytes) = 0;
  virtual void OnEnd() = 0;

  void QueueFrame(uint8_t type, uint8_t flags, uint32_t stream, std::string_view payload);
  void OnFrame(uint8_t type, uint8_t flags, uint32_t stream, std::string_view payload);
  void OnData(std::string_view bytes);

  const int socket_;
  uint32_t stream_ = -1;
  // The flow-control windows for sending, in bytes.
  int64_t first_window_ = 65535;
  int64_t connection_window_ = 65535;
  int64_t stream_window_ = 0;
  bool ending_ = false;
  // Outgoing messages and frames, and incomplete incoming ones.
  std::string unframed_, unsent_, part_of_message_, part_of_frame_;
};

}  // namespace tandem::bench
