#include "worker/metrics_server.h"

#include <utility>

namespace tandem::worker {
namespace {

server::HttpPart TextResponse(int status, std::string_view text) {
  return {.status = status,
          .headers = {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}},
          .body = std::string(text)};
}

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(const WorkerOptions& options,
                                                                    const Metrics& metrics) {
  ASSIGN_OR_RETURN(server::Listener listener, server::Listener::Open(options.metrics));
  RETURN_IF_ERROR(options.credentials.CheckMetricsAddress(listener.address()));
  auto started = std::make_unique<MetricsServer>();
  started->address_ = listener.address();

  server::HttpRoutes routes(TextResponse);
  routes.Add("GET", "/metrics", [&metrics](const auto&, const auto&) {
    return server::Immediate(TextResponse(200, metrics.Render()));
  });
  routes.Add("GET", "/ready", [&ready = started->ready_](const auto&, const auto&) {
    return server::Immediate(ready ? TextResponse(200, "ready\n")
                                   : TextResponse(404, "no router has been joined yet\n"));
  });
  // Prometheus keeps its connection between scrapes, which are a minute apart by default.
  const server::HttpServer::Options limits{.client_timeout = std::chrono::seconds(120),
                                           .threads = 1,
                                           .max_connections = 256,
                                           .max_body_bytes = 0};
  started->http_ = server::HttpServer::Start(std::move(listener), limits, std::move(routes));
  return started;
}

}  // namespace tandem::worker
