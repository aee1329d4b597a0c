#pragma once

#include <chrono>
#include <memory>

#include "access/credentials.h"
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
  };

  static std::unique_ptr<HttpServer> Start(Listener listener, const Options& options,
                                           HttpRoutes routes);
  virtual ~HttpServer() = default;
  virtual uint16_t port() const = 0;
};

}  // namespace tandem::server
