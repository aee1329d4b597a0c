#include "access/credentials.h"

#include "access/tls.h"

namespace tandem::access {
namespace {

// Clients and scrapers must not hold a secret that joins or drains.
absl::Status CheckClusterTokensAreApart(const Options& options) {
  for (const std::string& token : options.cluster_tokens) {
    if (options.api_keys.FindOwner(token) != nullptr) {
      return InvalidArgument(
          "--api-key and --cluster-token have a secret in common, so a client could join the "
          "cluster and read others' prompts; give each its own");
    }
    if (IsOneOf(token, options.metrics_tokens)) {
      return InvalidArgument(
          "--metrics-token and --cluster-token have a secret in common, so a scraper could join "
          "the cluster and read prompts; give each its own");
    }
  }
  return absl::OkStatus();
}

bool MayRunCluster(const Credentials& credentials) {
  return !credentials.cluster_tokens.empty() || credentials.mutual_tls() ||
         credentials.insecure_cluster;
}

constexpr std::string_view kClusterGuards =
    "give --cluster-token, or --tls-cert, --tls-key and --tls-cluster-ca, or else "
    "--insecure-cluster";

}  // namespace

absl::StatusOr<Credentials> Credentials::Load(const Options& options) {
  RETURN_IF_ERROR(CheckClusterTokensAreApart(options));
  Credentials credentials{.api_keys = options.api_keys,
                          .cluster_tokens = options.cluster_tokens,
                          .metrics_tokens = options.metrics_tokens,
                          .insecure_api = options.insecure_api,
                          .insecure_cluster = options.insecure_cluster};
  if (!options.tls_cert.empty() || !options.tls_key.empty() || !options.tls_ca.empty() ||
      !options.tls_cluster_ca.empty()) {
    ASSIGN_OR_RETURN(credentials.tls, Tls::Load(options));
  }
  return credentials;
}

bool Credentials::serves_tls() const { return tls != nullptr && !tls->chain_pem().empty(); }

bool Credentials::mutual_tls() const { return serves_tls() && tls->admits_certificates(); }

absl::Status Credentials::CheckApiAddress(const Address& address) const {
  if (IsLoopback(address) || !api_keys.empty() || insecure_api) return absl::OkStatus();
  return FailedPrecondition(
      "{} is beyond loopback, so whoever reaches it could use the model and guess at others' "
      "prompts; give --api-key (or TANDEM_API_KEY), or else --insecure-api",
      address.host);
}

absl::Status Credentials::CheckClusterAddress(const Address& address) const {
  if (MayRunCluster(*this)) return absl::OkStatus();
  // This looks like mutual TLS, so even on loopback the port must not be left open in silence.
  if (serves_tls() && tls->trusts_authorities()) {
    return FailedPrecondition(
        "--tls-ca only trusts servers and admits nobody, so nothing guards this address; for "
        "mutual TLS, give your own authority as --tls-cluster-ca; otherwise give --cluster-token, "
        "or else --insecure-cluster");
  }
  if (IsLoopback(address)) return absl::OkStatus();
  return FailedPrecondition(
      "{} is beyond loopback, so whoever reaches it could join and read prompts; {}", address.host,
      kClusterGuards);
}

absl::Status Credentials::CheckMetricsAddress(const Address& address) const {
  if (IsLoopback(address) || MayRunCluster(*this)) return absl::OkStatus();
  return FailedPrecondition("{} is beyond loopback, and this worker has no credentials; {}",
                            address.host, kClusterGuards);
}

bool IsLoopback(const Address& address) {
  const std::string& host = address.host;
  return host.starts_with("127.") || host.starts_with("::ffff:127.") || host == "::1";
}

}  // namespace tandem::access
