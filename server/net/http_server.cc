#include "server/net/http_server.h"

#include "server/net/acceptor.h"
#include "server/net/http_connection.h"

namespace tandem::server {
namespace {

class RunningHttpServer final : public HttpServer {
 public:
  RunningHttpServer(Listener listener, const Options& options, HttpRoutes routes)
      : context_{options, std::move(routes)},
        streams_(StreamPool::Start(options.credentials, options.threads)),
        acceptor_(std::move(listener), context_.connections,
                  [this](int socket, const Address& peer) { Serve(socket, peer); }) {}

  uint16_t port() const override { return acceptor_.port(); }

 private:
  void Serve(int socket, const Address& peer) {
    if (auto stream = streams_->Adopt(socket, /*ipv6=*/peer.host.find(':') != std::string::npos)) {
      std::make_shared<HttpConnection>(std::move(stream), peer, context_)->Start();
    }
  }

  HttpContext context_;
  const std::unique_ptr<StreamPool> streams_;
  Acceptor acceptor_;
};

}  // namespace

std::unique_ptr<HttpServer> HttpServer::Start(Listener listener, const Options& options,
                                              HttpRoutes routes) {
  return std::make_unique<RunningHttpServer>(std::move(listener), options, std::move(routes));
}

}  // namespace tandem::server
