#include "access/credentials.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "access/tls.h"

namespace tandem::access {
namespace {

// A secret travels in a header, and gRPC takes 8 KiB of them.
constexpr size_t kMaxSecretBytes = 4096;

}  // namespace

absl::StatusOr<Secrets> ParseSecrets(std::string_view text) {
  Secrets secrets;
  for (absl::string_view secret : absl::StrSplit(ToAbsl(text), ',')) {
    // A secret that was read from a file often ends in a newline.
    secret = absl::StripAsciiWhitespace(secret);
    if (secret.empty() || secret.size() > kMaxSecretBytes) {
      return InvalidArgument("each secret must have from 1 to {} characters", kMaxSecretBytes);
    }
    if (!std::ranges::all_of(secret, absl::ascii_isgraph)) {
      return InvalidArgument(
          "a secret must be visible ASCII with no spaces; separate several with commas");
    }
    secrets.emplace_back(secret);
  }
  return secrets;
}

absl::StatusOr<Credentials> Credentials::Load(const Options& options) {
  Credentials credentials{.api_keys = options.api_keys,
                          .cluster_tokens = options.cluster_tokens,
                          .insecure_cluster = options.insecure_cluster};
  if (!options.tls_cert.empty() || !options.tls_key.empty() || !options.tls_ca.empty()) {
    ASSIGN_OR_RETURN(credentials.tls, Tls::Load(options));
  }
  return credentials;
}

bool Credentials::serves_tls() const { return tls != nullptr && !tls->chain_pem().empty(); }

bool Credentials::mutual_tls() const { return serves_tls() && tls->has_authorities(); }

absl::Status Credentials::CheckClusterAddress(const Address& address) const {
  if (IsLoopback(address) || !cluster_tokens.empty() || mutual_tls() || insecure_cluster) {
    return absl::OkStatus();
  }
  return FailedPrecondition(
      "{} is beyond loopback, so whoever reaches it could join and read prompts; give "
      "--cluster-token, or --tls-cert, --tls-key and --tls-ca, or else --insecure-cluster",
      address.host);
}

bool IsLoopback(const Address& address) {
  const std::string& host = address.host;
  return host.starts_with("127.") || host.starts_with("::ffff:127.") || host == "::1";
}

}  // namespace tandem::access
