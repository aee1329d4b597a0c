#include "access/rules.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <array>

#include "access/tls.h"

namespace tandem::access {
namespace {

constexpr ErrorMaker kUnauthenticated{absl::StatusCode::kUnauthenticated};

auto Digest(absl::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  TANDEM_CHECK(SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                      digest.data()) != nullptr);
  return digest;
}

// Digests are compared, so the time taken does not tell how much of a guess was right.
bool IsOneOf(absl::string_view given, const Secrets& secrets) {
  const auto digest = Digest(given);
  bool found = false;
  for (const std::string& secret : secrets) {
    found |= CRYPTO_memcmp(Digest(secret).data(), digest.data(), digest.size()) == 0;
  }
  return found;
}

// With no `secrets`, everybody passes.
absl::Status CheckSecret(const Caller& caller, const Secrets& secrets, std::string_view name,
                         std::string_view flag) {
  if (secrets.empty()) return absl::OkStatus();
  constexpr absl::string_view kScheme = "Bearer ";
  const absl::string_view header = ToAbsl(caller.authorization);
  if (!absl::StartsWithIgnoreCase(header, kScheme)) {
    return kUnauthenticated("the {} is missing; give {}, or send it as 'Authorization: Bearer ...'",
                            name, flag);
  }
  if (IsOneOf(absl::StripAsciiWhitespace(header.substr(kScheme.size())), secrets)) {
    return absl::OkStatus();
  }
  return kUnauthenticated("the {} is wrong; it is not the server's {}", name, flag);
}

absl::Status CheckApiKey(const Credentials& credentials, const Caller& caller) {
  return CheckSecret(caller, credentials.api_keys, "API key", "--api-key");
}

absl::Status CheckClusterToken(const Credentials& credentials, const Caller& caller) {
  return CheckSecret(caller, credentials.cluster_tokens, "cluster token", "--cluster-token");
}

absl::Status CheckCertificate(const Credentials& credentials, const Caller& caller) {
  if (caller.chain_pem.empty()) {
    return kUnauthenticated("a client certificate is missing; give --tls-cert and --tls-key");
  }
  absl::Status trust = credentials.tls->Verify(caller.chain_pem, std::nullopt);
  if (trust.ok()) return trust;
  return kUnauthenticated("the server does not trust the client certificate: {}", Message(trust));
}

}  // namespace

absl::Status AuthorizeHttp(const Credentials& credentials, const Caller& caller) {
  // Probes and scrapers seldom have a key.
  if (caller.path == "/health" || caller.path == "/ready" || caller.path == "/metrics") {
    return absl::OkStatus();
  }
  if (caller.path == "/status" && !credentials.cluster_tokens.empty() &&
      CheckClusterToken(credentials, caller).ok()) {
    return absl::OkStatus();
  }
  return CheckApiKey(credentials, caller);
}

absl::Status AuthorizeGrpc(const Credentials& credentials, const Caller& caller) {
  if (caller.path.starts_with("/grpc.health.") || caller.path.starts_with("/grpc.reflection.")) {
    return absl::OkStatus();
  }
  if (caller.path.starts_with("/tandem.v1.AdminService/")) {
    if (!credentials.cluster_tokens.empty()) return CheckClusterToken(credentials, caller);
    if (AdminNeedsCertificate(credentials)) return CheckCertificate(credentials, caller);
  }
  return CheckApiKey(credentials, caller);
}

absl::Status AuthorizeClusterPeer(const Credentials& credentials, const Caller& caller) {
  RETURN_IF_ERROR(CheckClusterToken(credentials, caller));
  return credentials.mutual_tls() ? CheckCertificate(credentials, caller) : absl::OkStatus();
}

bool AdminNeedsCertificate(const Credentials& credentials) {
  return credentials.mutual_tls() && credentials.cluster_tokens.empty();
}

}  // namespace tandem::access
