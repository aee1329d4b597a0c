#include "server/router.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <thread>
#include <utility>

#include "server/api/connection_table.h"
#include "server/api/grpc_server.h"
#include "server/api/http_routes.h"
#include "server/grammar/vocabulary.h"

namespace tandem::server {
namespace {

// How long a router that stops waits for its clients to take their errors.
constexpr std::chrono::seconds kFarewellLimit{1};

std::string NewRouterId() {
  std::random_device device;
  return fmt::format("{:016x}", std::uniform_int_distribution<uint64_t>()(device));
}

class RunningRouter final : public Router {
 public:
  RunningRouter(const RouterOptions& options, const std::string& id, const Model& model)
      : options_(options),
        metrics_(options.prices, options.targets),
        cluster_({.router_id = id,
                  .vocab_size = options.vocab_size,
                  .context = std::min(options.max_positions,
                                      options.max_context.value_or(options.max_positions)),
                  .max_queue = options.max_queue,
                  .vocabulary = VocabularyOf(model.tokenizer),
                  .targets = options.targets,
                  .scale_window_seconds = options.scale_window_seconds,
                  .timeouts = options.timeouts},
                 model.name, metrics_),
        service_(model, id, cluster_, metrics_) {}

  ~RunningRouter() override {
    cluster_.Shutdown();
    const Time limit = Clock::now() + kFarewellLimit;
    while (open_requests() > 0 && Clock::now() < limit) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    service_.Stop();
    cluster_.StopWaking();
  }

  absl::Status Listen() {
    ASSIGN_OR_RETURN(Listener grpc, OpenFront("--grpc", options_.grpc));
    ASSIGN_OR_RETURN(Listener http, OpenFront("--http", options_.http));
    ASSIGN_OR_RETURN(Listener join, Flagged(Listener::Open(options_.join), "--join"));
    RETURN_IF_ERROR(Annotate(options_.credentials.CheckClusterAddress(join.address()), "--join"));
    const FrontOptions front{options_.credentials,
                             std::chrono::seconds(options_.client_timeout_seconds)};
    ASSIGN_OR_RETURN(grpc_, GrpcServer::StartFront(std::move(grpc), front, service_));
    http_ = HttpServer::Start(std::move(http), front, MakeHttpRoutes(service_));
    ASSIGN_OR_RETURN(join_, GrpcServer::StartJoin(std::move(join), options_.credentials, cluster_));
    return absl::OkStatus();
  }

  Address grpc() const override { return {options_.grpc.host, grpc_->port()}; }
  Address http() const override { return {options_.http.host, http_->port()}; }
  Address join() const override { return {options_.join.host, join_->port()}; }

  void StopAccepting() override { cluster_.StopAccepting(); }
  int open_requests() const override { return service_.open_calls(); }

 private:
  template <typename T>
  static absl::StatusOr<T> Flagged(absl::StatusOr<T> result, std::string_view flag) {
    if (!result.ok()) return Annotate(result.status(), flag);
    return result;
  }

  absl::StatusOr<Listener> OpenFront(std::string_view flag, const Address& address) const {
    ASSIGN_OR_RETURN(Listener listener, Flagged(Listener::Open(address), flag));
    if (options_.credentials.api_keys.empty() && !access::IsLoopback(listener.address())) {
      spdlog::warn("{} is beyond loopback and there is no --api-key, so anybody may call it", flag);
    }
    return listener;
  }

  const RouterOptions options_;
  Metrics metrics_;
  Cluster cluster_;
  Service service_;
  // Destroyed from the last to the first: workers' messages wake clients, so they must end first.
  std::unique_ptr<HttpServer> http_;
  std::unique_ptr<GrpcServer> grpc_;
  std::unique_ptr<GrpcServer> join_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Router>> Router::Start(const RouterOptions& options) {
  if (options.vocab_size < 1 || options.max_positions < 1) {
    return InvalidArgument("the router needs the model's vocab_size and max_positions");
  }
  if (options.credentials.tls != nullptr && !options.credentials.serves_tls()) {
    return InvalidArgument("a router's --tls-ca needs --tls-cert and --tls-key");
  }
  RaiseDescriptorLimit();
  ASSIGN_OR_RETURN(const Model model, Model::Load(options));
  auto router = std::make_unique<RunningRouter>(options, NewRouterId(), model);
  RETURN_IF_ERROR(router->Listen());
  return router;
}

}  // namespace tandem::server
