#include "tools/common/router_client.h"

#include <grpcpp/client_context.h>
#include <grpcpp/support/channel_arguments.h>

#include "access/grpc.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "tandem/v1/admin.grpc.pb.h"

namespace tandem::tools {

namespace {

access::Secrets FirstApiKey(const access::Options& access) {
  if (access.api_keys.empty()) return {};
  return {access.api_keys.front()};
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> ConnectWithSecrets(const ClientOptions& options,
                                                                  const access::Secrets& secrets) {
  const Address& server = options.router;
  ASSIGN_OR_RETURN(const access::Credentials credentials,
                   access::Credentials::Load(options.access));
  grpc::ChannelArguments arguments;
  // Otherwise gRPC would send even loopback calls through $http_proxy.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  std::shared_ptr<grpc::Channel> channel = access::OpenChannel(
      "dns:///" + server.ToString(), {credentials.tls, server.host, secrets}, arguments);
  // gRPC reports why a channel cannot connect only in the status of a call.
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + options.timeout);
  grpc::health::v1::HealthCheckResponse health;
  const grpc::Status status = grpc::health::v1::Health::Stub(channel).Check(&context, {}, &health);
  if (channel->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_READY) return channel;
  const std::string cause =
      access::ExplainHandshake(status.error_message(), credentials.tls != nullptr);
  if (!cause.empty()) {
    return Unavailable("cannot use {} as the router's grpc address: {}", server.ToString(), cause);
  }
  return Unavailable(
      "no router answers gRPC at {}; start one with `tandem up`, or give its grpc address with "
      "--server",
      server.ToString());
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::Channel>> ConnectToRouter(const ClientOptions& options) {
  return ConnectWithSecrets(options, FirstApiKey(options.access));
}

absl::StatusOr<v1::GetStatusResponse> GetRouterStatus(const ClientOptions& options) {
  const access::Secrets& tokens = options.access.cluster_tokens;
  ASSIGN_OR_RETURN(
      const std::shared_ptr<grpc::Channel> channel,
      ConnectWithSecrets(options, tokens.empty() ? FirstApiKey(options.access) : tokens));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + options.timeout);
  v1::GetStatusResponse response;
  RETURN_IF_ERROR(CallStatus(v1::AdminService::Stub(channel).GetStatus(&context, {}, &response),
                             options.router));
  return response;
}

absl::Status CallStatus(const grpc::Status& status, const Address& server) {
  if (status.error_code() == grpc::UNIMPLEMENTED && status.error_message().empty()) {
    return Unimplemented("{} does not serve tandem's API; give the router's grpc address",
                         server.ToString());
  }
  // gRPC and Abseil use the same numbers for their status codes.
  const absl::Status outcome(static_cast<absl::StatusCode>(status.error_code()),
                             status.error_message());
  return absl::IsInvalidArgument(outcome)
             ? outcome
             : Annotate(outcome, fmt::format("the call to {} failed", server.ToString()));
}

}  // namespace tandem::tools
