#pragma once

#include <curl/curl.h>

#include <functional>
#include <memory>
#include <optional>

#include "base/status.h"
#include "transport/socket.h"

namespace tandem::loadgen {

// Drives a libcurl multi handle with epoll, so that idle transfers add no cost to a poll.
// Connections are reused by later transfers. Not thread-safe.
class CurlMulti {
 public:
  using Done = std::function<void(CURL* transfer, CURLcode result)>;

  static absl::StatusOr<std::unique_ptr<CurlMulti>> Open();
  ~CurlMulti();
  CurlMulti(const CurlMulti&) = delete;
  CurlMulti& operator=(const CurlMulti&) = delete;

  // The caller still owns the handle, and may clean it up at any time outside its callbacks.
  void Add(CURL* transfer);
  // Waits up to `seconds` for activity, handles it, and calls `done` for each transfer that ended.
  void Poll(double seconds, const Done& done);

 private:
  CurlMulti(transport::Descriptor epoll, CURLM* multi);

  static int Watch(CURL*, curl_socket_t socket, int what, void* self, void*);
  static int SetTimer(CURLM*, long milliseconds, void* self);

  transport::Descriptor epoll_;
  CURLM* multi_;
  // The time at which libcurl must run again even if no socket is ready.
  std::optional<double> timer_;
};

}  // namespace tandem::loadgen
