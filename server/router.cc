#include "server/router.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <thread>
#include <utility>

#include "access/grpc.h"
#include "server/api/admin/routes.h"
#include "server/api/grpc/services.h"
#include "server/api/http_json.h"
#include "server/api/openai/routes.h"
#include "server/grammar/vocabulary.h"
#include "server/net/connection_table.h"
#include "server/net/grpc_server.h"
#include "server/net/http_server.h"

namespace tandem::server {
namespace {

// How long a router that stops waits for its clients to take their errors.
constexpr std::chrono::seconds kShutdownGrace{1};
// A connection to the join port is closed if it has not called Join for this long.
constexpr std::chrono::seconds kJoinRequestTimeout{120};

std::string NewRouterId() {
  std::random_device device;
  return fmt::format("{:016x}", std::uniform_int_distribution<uint64_t>()(device));
}

class RunningRouter final : public Router {
 public:
  RunningRouter(const RouterOptions& options, const std::string& id, const ServedModel& model)
      : options_(options),
        metrics_(options.prices, options.targets),
        cluster_({.router_id = id,
                  .identity = options.identity,
                  .vocab_size = options.vocab_size,
                  .context = std::min(options.max_positions,
                                      options.max_context.value_or(options.max_positions)),
                  .max_queue = options.max_queue,
                  .vocabulary = VocabularyOf(model.tokenizer),
                  .targets = options.targets,
                  .scale_window_seconds = options.scale_window_seconds,
                  .timeouts = options.timeouts,
                  .health_pools = options.health_pools},
                 model.name, metrics_),
        service_(model, id, cluster_, metrics_) {}

  ~RunningRouter() override {
    cluster_.Shutdown();
    const Time limit = Clock::now() + kShutdownGrace;
    while (open_requests() > 0 && Clock::now() < limit) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    service_.Stop();
    cluster_.StopWaking();
    cluster_.WatchServing(nullptr);
  }

  absl::Status Listen() {
    ASSIGN_OR_RETURN(Listener grpc, OpenApiPort("--grpc", options_.grpc));
    ASSIGN_OR_RETURN(Listener http, OpenApiPort("--http", options_.http));
    ASSIGN_OR_RETURN(Listener join, WithFlag(Listener::Open(options_.join), "--join"));
    RETURN_IF_ERROR(Annotate(options_.credentials.CheckClusterAddress(join.address()), "--join"));
    RETURN_IF_ERROR(ServeGrpc(std::move(grpc)));
    ServeHttp(std::move(http));
    return ServeWorkers(std::move(join));
  }

  Address grpc() const override { return {options_.grpc.host, grpc_->port()}; }
  Address http() const override { return {options_.http.host, http_->port()}; }
  Address join() const override { return {options_.join.host, join_->port()}; }

  void StopAccepting() override { cluster_.StopAccepting(); }
  int open_requests() const override { return service_.open_calls(); }

 private:
  template <typename T>
  static absl::StatusOr<T> WithFlag(absl::StatusOr<T> result, std::string_view flag) {
    if (!result.ok()) return Annotate(result.status(), flag);
    return result;
  }

  absl::StatusOr<Listener> OpenApiPort(std::string_view flag, const Address& address) const {
    ASSIGN_OR_RETURN(Listener listener, WithFlag(Listener::Open(address), flag));
    RETURN_IF_ERROR(Annotate(options_.credentials.CheckApiAddress(listener.address()), flag));
    return listener;
  }

  std::chrono::seconds client_timeout() const {
    return std::chrono::seconds(options_.client_timeout_seconds);
  }

  absl::Status ServeGrpc(Listener listener) {
    std::vector<std::unique_ptr<grpc::Service>> services;
    services.push_back(MakeChatService(service_, options_.credentials));
    services.push_back(MakeAdminService(cluster_));
    // The second timeout is the longer, so that an idle connection gets gRPC's orderly GOAWAY.
    const GrpcServer::Options options{.credentials = access::GuardApi(options_.credentials),
                                      .descriptor_percent = kApiDescriptorPercent,
                                      .idle_timeout = client_timeout(),
                                      .request_timeout = 2 * client_timeout(),
                                      .keep_alive = options_.timeouts.keep_alive,
                                      .limit_resources = true};
    ASSIGN_OR_RETURN(grpc_, GrpcServer::Start(std::move(listener), options, std::move(services)));
    grpc_->SetServing(kAdminServiceName, true);
    cluster_.WatchServing([this](Cluster::Serving serving) {
      grpc_->SetServing("", serving.healthy);
      grpc_->SetServing(kChatServiceName, serving.ready);
    });
    return absl::OkStatus();
  }

  void ServeHttp(Listener listener) {
    HttpRoutes routes(ErrorResponse);
    AddOpenAiRoutes(service_, routes);
    AddAdminRoutes(cluster_, metrics_, options_.credentials, routes);
    http_ = HttpServer::Start(
        std::move(listener), {options_.credentials, client_timeout(), options_.timeouts.keep_alive},
        std::move(routes));
  }

  absl::Status ServeWorkers(Listener listener) {
    std::vector<std::unique_ptr<grpc::Service>> services;
    services.push_back(MakeWorkerService(cluster_));
    const GrpcServer::Options options{.credentials = access::GuardCluster(options_.credentials),
                                      .descriptor_percent = kJoinDescriptorPercent,
                                      .request_timeout = kJoinRequestTimeout};
    ASSIGN_OR_RETURN(join_, GrpcServer::Start(std::move(listener), options, std::move(services)));
    return absl::OkStatus();
  }

  const RouterOptions options_;
  Metrics metrics_;
  Cluster cluster_;
  Service service_;
  // These are destroyed from the last to the first. Workers' messages wake clients, so the workers'
  // server must stop first.
  std::unique_ptr<HttpServer> http_;
  std::unique_ptr<GrpcServer> grpc_;
  std::unique_ptr<GrpcServer> join_;
};

}  // namespace

absl::Status CheckAccess(const RouterOptions& options) {
  const access::Credentials& credentials = options.credentials;
  if (credentials.tls != nullptr && !credentials.serves_tls()) {
    return InvalidArgument(
        "a router's --tls-ca or --tls-cluster-ca needs --tls-cert and --tls-key");
  }
  const auto check = [&](std::string_view flag, const Address& address, auto rule) {
    // A listener on any free port shows what the host's name stands for. If there can be none,
    // Router::Start reports that with the real port.
    const absl::StatusOr<Listener> probe = Listener::Open({address.host, 0});
    return probe.ok() ? Annotate((credentials.*rule)(probe->address()), flag) : absl::OkStatus();
  };
  RETURN_IF_ERROR(check("--http", options.http, &access::Credentials::CheckApiAddress));
  RETURN_IF_ERROR(check("--grpc", options.grpc, &access::Credentials::CheckApiAddress));
  return check("--join", options.join, &access::Credentials::CheckClusterAddress);
}

absl::StatusOr<std::unique_ptr<Router>> Router::Start(const RouterOptions& options) {
  if (options.vocab_size < 1 || options.max_positions < 1) {
    return InvalidArgument("the router needs the model's vocab_size and max_positions");
  }
  RETURN_IF_ERROR(CheckAccess(options));
  ASSIGN_OR_RETURN(const ServedModel model, ServedModel::Load(options));
  auto router = std::make_unique<RunningRouter>(options, NewRouterId(), model);
  RETURN_IF_ERROR(router->Listen());
  return router;
}

}  // namespace tandem::server
