// The router: the gRPC and HTTP APIs, and the address that workers join.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "access/credentials.h"
#include "base/address.h"
#include "base/model_identity.h"
#include "base/status.h"
#include "base/timeouts.h"
#include "scheduler/money.h"
#include "scheduler/targets.h"

namespace tandem::server {

struct RouterOptions {
  // A checkpoint folder. The router reads its tokenizer and sampling defaults, never its weights.
  std::filesystem::path model;
  // These two are required, and must be what the workers read from the folder's config.json.
  int vocab_size = 0;
  int max_positions = 0;
  ModelIdentity identity;
  std::string served_name;
  Address grpc{"127.0.0.1", 50051};
  Address http{"127.0.0.1", 8000};
  Address join{"127.0.0.1", 50052};
  access::Credentials credentials;
  Timeouts timeouts;
  // Applies to a request's headers, to its body, and to each write. The default is longer than load
  // balancers keep an idle connection, so that they are the ones to close it.
  int client_timeout_seconds = 120;
  std::optional<int> max_context;
  // The most requests that may wait for their first token.
  int max_queue = 1024;
  std::optional<std::filesystem::path> chat_template;
  scheduler::Prices prices;
  scheduler::Targets targets;
  // How long a pool must need fewer workers before it is told to shrink.
  int scale_window_seconds = 300;
  // /health fails while a pool that is named here has no worker.
  std::vector<std::string> health_pools;
};

// Refuses an address that the credentials would leave open. Router::Start does this too, but this
// needs no model, so it can come before a download.
absl::Status CheckAccess(const RouterOptions& options);

// Serves on threads of its own from Start until it is destroyed. Thread-safe.
class Router {
 public:
  // Returns once all three addresses listen, or with an error that names the file or the address.
  static absl::StatusOr<std::unique_ptr<Router>> Start(const RouterOptions& options);

  // Ends the requests that are still open with UNAVAILABLE.
  virtual ~Router() = default;

  // If port 0 was asked for, these have the port that the system picked.
  virtual Address grpc() const = 0;
  virtual Address http() const = 0;
  virtual Address join() const = 0;

  // Refuses new requests from now on.
  virtual void StopAccepting() = 0;
  virtual int open_requests() const = 0;
};

}  // namespace tandem::server
