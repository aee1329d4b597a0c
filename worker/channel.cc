#include "worker/channel.h"

#include <grpcpp/grpcpp.h>

namespace tandem::worker {

Dialer Dialer::ForRouters(const access::Credentials& credentials) {
  Dialer dialer;
  dialer.credentials_ = {.tls = credentials.tls, .secrets = credentials.cluster_tokens};
  return dialer;
}

Dialer Dialer::ForLeader(access::Credentials credentials, std::string name) {
  if (!credentials.serves_tls()) credentials.tls = nullptr;
  Dialer dialer = ForRouters(credentials);
  dialer.credentials_.server_name = std::move(name);
  dialer.for_leader_ = true;
  return dialer;
}

Dialer Dialer::Named(const std::string& name) const {
  Dialer dialer = *this;
  if (!for_leader_) dialer.credentials_.server_name = name;
  return dialer;
}

std::string Dialer::Explain(const absl::Status& failure) const {
  const std::string cause = access::ExplainHandshake(Message(failure), credentials_.tls != nullptr);
  return cause.empty() ? std::string(Message(failure)) : cause;
}

std::shared_ptr<grpc::Channel> Dialer::Open(const Address& address) const {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A shared pool would carry gRPC's own, much longer, backoff over to the next dial.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Pings are rare enough for any server. With them on, gRPC also ends a connection whose
  // heartbeats TCP has not acknowledged within the timeout.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 600'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  const bool ipv6 = address.host.find(':') != std::string::npos;
  return access::OpenChannel((ipv6 ? "ipv6:" : "ipv4:") + address.ToString(), credentials_,
                             arguments);
}

}  // namespace tandem::worker
