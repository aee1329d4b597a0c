#include "cli/flags/access_flags.h"

#include "cli/flags/setter.h"
#include "cli/flags/values.h"

namespace tandem::cli {

std::vector<Flag> AccessFlags() {
  constexpr Scopes kAnyEnd = kRouter | kWorker | kClient;
  return {
      {"api-key", kRouter | kClient, kSecretValue,
       "Keys that clients may send, separated by commas (none)",
       TANDEM_SET(access.api_keys, access::ParseSecrets(text))},
      {"cluster-token", kAnyEnd, kSecretValue,
       "The token that workers, ranks and admin clients must send (none)",
       TANDEM_SET(access.cluster_tokens, access::ParseSecrets(text))},
      {"tls-cert", kAnyEnd, "FILE", "This process's certificate and its chain, in PEM",
       TANDEM_SET(access.tls_cert, ParsePath(text))},
      {"tls-key", kAnyEnd, "FILE", "The certificate's private key, in PEM",
       TANDEM_SET(access.tls_key, ParsePath(text))},
      {"tls-ca", kAnyEnd, "FILE", "The CAs that sign the peers' certificates",
       TANDEM_SET(access.tls_ca, ParsePath(text))},
      {"insecure-cluster", kRouter | kWorker, "",
       "Allow --join or --leader beyond loopback with no token or mutual TLS",
       TANDEM_SET(access.insecure_cluster, ParseBoolean(text))},
      {"client-timeout", kRouter, "SECONDS", "How long a client may be idle or slow (120)",
       TANDEM_SET(router.client_timeout_seconds, ParseInteger(text, 1, 86400))},
  };
}

}  // namespace tandem::cli
