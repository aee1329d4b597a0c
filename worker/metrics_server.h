// The HTTP server at a worker's --metrics address.
#pragma once

#include <atomic>
#include <memory>

#include "server/net/http_server.h"
#include "worker/metrics.h"
#include "worker/options.h"

namespace tandem::worker {

// Serves /metrics and /ready until it is destroyed. It never waits for a step or for one client,
// and a new connection displaces the oldest idle one, so a probe always gets through. Thread-safe.
class MetricsServer {
 public:
  // `metrics` must outlive the server.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const WorkerOptions& options,
                                                              const Metrics& metrics);

  // If port 0 was asked for, this has the port that the system picked.
  const Address& address() const { return address_; }
  // From now on /ready answers 200 instead of 404.
  void MarkReady() { ready_ = true; }

 private:
  Address address_;
  std::atomic<bool> ready_ = false;
  std::unique_ptr<server::HttpServer> http_;
};

}  // namespace tandem::worker
