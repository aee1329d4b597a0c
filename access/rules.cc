#include "access/rules.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <optional>

#include "access/tls.h"

namespace tandem::access {
namespace {

constexpr ErrorMaker kUnauthenticated{absl::StatusCode::kUnauthenticated};

// Returns the secret in an Authorization header.
std::optional<std::string_view> BearerOf(std::string_view authorization) {
  constexpr absl::string_view kScheme = "Bearer ";
  const absl::string_view header = ToAbsl(authorization);
  if (!absl::StartsWithIgnoreCase(header, kScheme)) return std::nullopt;
  const absl::string_view secret = absl::StripAsciiWhitespace(header.substr(kScheme.size()));
  return std::string_view(secret.data(), secret.size());
}

bool HoldsOneOf(std::string_view authorization, const Secrets& secrets) {
  const std::optional<std::string_view> secret = BearerOf(authorization);
  return secret && IsOneOf(*secret, secrets);
}

// Returns null if the header holds no API key.
const std::string* OwnerOfBearer(const Credentials& credentials, std::string_view authorization) {
  const std::optional<std::string_view> secret = BearerOf(authorization);
  return secret ? credentials.api_keys.FindOwner(*secret) : nullptr;
}

absl::Status RefuseSecret(const Caller& caller, std::string_view name, std::string_view flag) {
  if (!BearerOf(caller.authorization)) {
    return kUnauthenticated("the {} is missing; give {}, or send it as 'Authorization: Bearer ...'",
                            name, flag);
  }
  return kUnauthenticated("the {} is wrong; it is not the server's {}", name, flag);
}

// With no keys, everybody passes.
absl::Status CheckApiKey(const Credentials& credentials, const Caller& caller) {
  if (credentials.api_keys.empty() || OwnerOfBearer(credentials, caller.authorization) != nullptr) {
    return absl::OkStatus();
  }
  return RefuseSecret(caller, "API key", "--api-key");
}

// With no tokens, everybody passes.
absl::Status CheckClusterToken(const Credentials& credentials, const Caller& caller) {
  const Secrets& tokens = credentials.cluster_tokens;
  if (tokens.empty() || HoldsOneOf(caller.authorization, tokens)) return absl::OkStatus();
  return RefuseSecret(caller, "cluster token", "--cluster-token");
}

absl::Status CheckCertificate(const Credentials& credentials, const Caller& caller) {
  if (caller.chain_pem.empty()) {
    return kUnauthenticated("a client certificate is missing; give --tls-cert and --tls-key");
  }
  absl::Status trust = credentials.tls->Verify(caller.chain_pem, std::nullopt);
  if (trust.ok()) return trust;
  return kUnauthenticated("the server does not trust the client certificate: {}", Message(trust));
}

absl::Status AuthorizeAdmin(const Credentials& credentials, const Caller& caller) {
  if (!credentials.cluster_tokens.empty()) return CheckClusterToken(credentials, caller);
  if (AdminNeedsCertificate(credentials)) return CheckCertificate(credentials, caller);
  if (caller.path == "/tandem.v1.AdminService/GetStatus") return CheckApiKey(credentials, caller);
  // The other methods change the cluster, and nothing here tells an operator from a client. That
  // is acceptable only if there are no keys, and the port is on loopback or the cluster is open
  // anyway.
  if (credentials.api_keys.empty() && (!credentials.insecure_api || credentials.insecure_cluster)) {
    return absl::OkStatus();
  }
  return kUnauthenticated(
      "clients may not change the cluster, and the router has no --cluster-token or "
      "--tls-cluster-ca by which to know an operator; give it one, or send the worker SIGTERM");
}

}  // namespace

absl::Status AuthorizeHttp(const Credentials& credentials, const Caller& caller) {
  // Probes and scrapers seldom have a key.
  if (caller.path == "/health" || caller.path == "/ready" || caller.path == "/metrics") {
    return absl::OkStatus();
  }
  if (caller.path == "/status" && MaySeeMoney(credentials, caller.authorization)) {
    return absl::OkStatus();
  }
  return CheckApiKey(credentials, caller);
}

absl::Status AuthorizeGrpc(const Credentials& credentials, const Caller& caller) {
  if (caller.path.starts_with("/grpc.health.") || caller.path.starts_with("/grpc.reflection.")) {
    return absl::OkStatus();
  }
  if (caller.path.starts_with("/tandem.v1.AdminService/"))
    return AuthorizeAdmin(credentials, caller);
  return CheckApiKey(credentials, caller);
}

absl::Status AuthorizeClusterPeer(const Credentials& credentials, const Caller& caller) {
  RETURN_IF_ERROR(CheckClusterToken(credentials, caller));
  if (OwnerOfBearer(credentials, caller.authorization) != nullptr) {
    return kUnauthenticated("the cluster token is one of the router's API keys, which cannot join");
  }
  return credentials.mutual_tls() ? CheckCertificate(credentials, caller) : absl::OkStatus();
}

std::string CacheOwner(const Credentials& credentials, std::string_view authorization) {
  if (credentials.api_keys.empty()) return "";
  const std::string* owner = OwnerOfBearer(credentials, authorization);
  return owner != nullptr ? *owner : "nobody";
}

bool MaySeeMoney(const Credentials& credentials, std::string_view authorization) {
  return credentials.api_keys.empty() || OwnerOfBearer(credentials, authorization) != nullptr ||
         HoldsOneOf(authorization, credentials.metrics_tokens) ||
         HoldsOneOf(authorization, credentials.cluster_tokens);
}

bool AdminNeedsCertificate(const Credentials& credentials) {
  return credentials.mutual_tls() && credentials.cluster_tokens.empty();
}

}  // namespace tandem::access
