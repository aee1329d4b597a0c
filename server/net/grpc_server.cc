#include "server/net/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "grpc/health/v1/health.pb.h"
#include "server/json/json.h"
#include "server/net/acceptor.h"
#include "server/net/grpc_call_tracker.h"

namespace tandem::server {
namespace {

// Past this, gRPC ends calls whose messages are in transit.
constexpr size_t kMaxBufferedBytes = size_t{512} << 20;
// Each reflection call takes a thread while it is open, and needs no key.
constexpr int kMaxReflectionThreads = 64;
// A status travels in trailers. Clients accept 8 KiB of those, and escaping can triple each byte.
constexpr size_t kMaxErrorBytes = 1000;

int GrpcMilliseconds(std::chrono::milliseconds time) {
  return static_cast<int>(std::min<int64_t>(time.count(), INT_MAX));
}

void SetLimits(const GrpcServer::Options& options, grpc::ServerBuilder& builder) {
  if (options.idle_timeout) {
    const int milliseconds = GrpcMilliseconds(*options.idle_timeout);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, milliseconds);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, milliseconds);
  }
  if (options.keep_alive) {
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, GrpcMilliseconds(*options.keep_alive));
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS,
                               GrpcMilliseconds(options.request_timeout));
    // By default, gRPC stops after two pings with no data between them.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  }
  if (options.limit_resources) {
    builder.SetResourceQuota(
        grpc::ResourceQuota().Resize(kMaxBufferedBytes).SetMaxThreads(kMaxReflectionThreads));
  }
  // A client's keepalive pings must not cost it the connection while it waits for an answer.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
  builder.SetMaxReceiveMessageSize(kMaxBodyBytes);
  // gRPC would decompress a whole message before it checks the size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
}

class RunningGrpcServer final : public GrpcServer {
 public:
  RunningGrpcServer(const Options& options, std::vector<std::unique_ptr<grpc::Service>> services)
      : connections_(options.descriptor_percent, options.request_timeout),
        services_(std::move(services)) {}

  ~RunningGrpcServer() override {
    acceptor_.reset();
    if (server_) server_->Shutdown(std::chrono::system_clock::now());
  }

  absl::Status Listen(Listener listener, const Options& options) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    // Reflection finds only the descriptors that are linked in.
    grpc::health::v1::HealthCheckRequest::descriptor();

    grpc::ServerBuilder builder;
    SetLimits(options, builder);
    // Nothing reads these statistics, and every message would pay for them.
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    TrackCalls(builder, connections_);
    // Connections come through our own acceptor; connection_table.h says why.
    handoff_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        options.credentials);
    for (const auto& service : services_) builder.RegisterService(service.get());
    server_ = builder.BuildAndStart();
    if (!server_) return Unavailable("cannot serve gRPC on {}", listener.address().ToString());
    acceptor_.emplace(std::move(listener), connections_, [this](int socket, const Address&) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{
          .fd = socket};
      handoff_->HandleNewConnection(&connection);
    });
    return absl::OkStatus();
  }

  uint16_t port() const override { return acceptor_->port(); }

  void SetServing(const std::string& service, bool serving) override {
    server_->GetHealthCheckService()->SetServingStatus(service, serving);
  }

 private:
  ConnectionTable connections_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> handoff_;
  std::optional<Acceptor> acceptor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(
    Listener listener, const Options& options,
    std::vector<std::unique_ptr<grpc::Service>> services) {
  auto server = std::make_unique<RunningGrpcServer>(options, std::move(services));
  RETURN_IF_ERROR(server->Listen(std::move(listener), options));
  return server;
}

grpc::Status ToGrpc(const absl::Status& status) {
  // Both libraries number their codes alike.
  return {static_cast<grpc::StatusCode>(status.code()), Shorten(Message(status), kMaxErrorBytes)};
}

}  // namespace tandem::server
