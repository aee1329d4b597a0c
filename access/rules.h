// Authorization: who may call what. Every refusal is Unauthenticated, and repeats nothing that the
// caller sent.
#pragma once

#include <string>
#include <string_view>

#include "access/credentials.h"

namespace tandem::access {

// What is known of a request before its body is read.
struct Caller {
  // A route, or a gRPC method such as "/tandem.v1.AdminService/Drain".
  std::string_view path;
  // The Authorization header.
  std::string_view authorization;
  // The certificates that the caller presented in the TLS handshake, its own first.
  std::string chain_pem;
};

absl::Status AuthorizeHttp(const Credentials& credentials, const Caller& caller);
absl::Status AuthorizeGrpc(const Credentials& credentials, const Caller& caller);
// For a router's join address and a unit's leader.
absl::Status AuthorizeClusterPeer(const Credentials& credentials, const Caller& caller);

// The owner of the prefix cache that a request with this Authorization header uses. It is empty if
// there are no API keys. A header that holds none of the keys gets an owner that no key has.
std::string CacheOwner(const Credentials& credentials, std::string_view authorization);

// Whether to show cost and revenue to a caller with this Authorization header. With API keys, that
// takes a key, a metrics token or a cluster token.
bool MaySeeMoney(const Credentials& credentials, std::string_view authorization);

// Whether the gRPC API must ask for its callers' certificates.
bool AdminNeedsCertificate(const Credentials& credentials);

}  // namespace tandem::access
