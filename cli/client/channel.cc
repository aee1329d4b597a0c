#include "cli/client/channel.h"

#include <grpcpp/client_context.h>
#include <grpcpp/support/channel_arguments.h>

#include "access/grpc.h"
#include "grpc/health/v1/health.grpc.pb.h"

namespace tandem::cli {

absl::StatusOr<std::shared_ptr<grpc::Channel>> Connect(const Address& server,
                                                       const access::Options& options,
                                                       std::chrono::milliseconds timeout) {
  ASSIGN_OR_RETURN(const access::Credentials credentials, access::Credentials::Load(options));
  grpc::ChannelArguments arguments;
  // gRPC would send even loopback calls to $http_proxy.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  std::shared_ptr<grpc::Channel> channel =
      access::OpenChannel("dns:///" + server.ToString(),
                          {credentials.tls, server.host, credentials.api_keys}, arguments);
  // Only a call learns why a channel cannot connect.
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + timeout);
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

absl::StatusOr<std::shared_ptr<grpc::Channel>> ConnectAsAdmin(const Address& server,
                                                              access::Options options,
                                                              std::chrono::milliseconds timeout) {
  if (!options.cluster_tokens.empty()) options.api_keys = options.cluster_tokens;
  return Connect(server, options, timeout);
}

absl::Status CallStatus(const grpc::Status& status, const Address& server) {
  if (status.error_code() == grpc::UNIMPLEMENTED && status.error_message().empty()) {
    return Unimplemented("{} does not serve tandem's API; give the router's grpc address",
                         server.ToString());
  }
  // The two libraries number their codes alike.
  const absl::Status outcome(static_cast<absl::StatusCode>(status.error_code()),
                             status.error_message());
  return absl::IsInvalidArgument(outcome)
             ? outcome
             : Annotate(outcome, fmt::format("the call to {} failed", server.ToString()));
}

}  // namespace tandem::cli
