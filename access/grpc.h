// Applies the credentials to gRPC's servers and channels.
#pragma once

#include <memory>
#include <string>

#include "access/credentials.h"

namespace grpc {
class Channel;
class ChannelArguments;
class ServerCredentials;
}  // namespace grpc

namespace tandem::access {

// These refuse a call by its headers, before its message is read; see rules.h.
std::shared_ptr<grpc::ServerCredentials> GuardApi(const Credentials& credentials);
std::shared_ptr<grpc::ServerCredentials> GuardCluster(const Credentials& credentials);

// A client's credentials for one server.
struct ClientCredentials {
  // Null for plain text.
  std::shared_ptr<const Tls> tls;
  // What the server's certificate must name.
  std::string server_name;
  // The first is sent with every call, as a bearer token.
  Secrets secrets;
};

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& target,
                                           const ClientCredentials& credentials,
                                           const grpc::ChannelArguments& arguments);

// Explains why a channel could not connect, given gRPC's error message. Returns a TLS error, a hint
// that one end may lack TLS, or an empty string if no connection was made at all.
std::string ExplainHandshake(std::string_view error, bool tls);

// Sends gRPC's own log to ours. Failed handshakes, which any stranger can cause, become debug
// lines.
void AdoptGrpcLog();

}  // namespace tandem::access
