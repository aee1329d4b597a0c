#pragma once

#include <chrono>
#include <memory>

#include "access/credentials.h"
#include "base/timeouts.h"
#include "server/json/json.h"
#include "server/net/http_routes.h"
#include "server/net/listener.h"

namespace tandem::server {

// Serves HTTP/1.1 on threads of its own until it is destroyed, which closes every connection.
class HttpServer {
 public:
  struct Options {
    access::Credentials credentials;
    // Applies to a request's headers, to its body, and to each write of the response.
    std::chrono::seconds client_timeout;
    // See HttpPart::keep_alive.
    std::chrono::milliseconds keep_alive = Timeouts().keep_alive;
    // 0 stands for half of the cores, from 2 to 8.
    int threads = 0;
    // The port's share of the process's descriptors bounds the connections too.
    size_t max_connections = SIZE_MAX;
    size_t max_body_bytes = kMaxBodyBytes;
  };

  static std::unique_ptr<HttpServer> Start(Listener listener, const Options& options,
                                           HttpRoutes routes);
  virtual ~HttpServer() = default;
  virtual uint16_t port() const = 0;
};

}  // namespace tandem::server
