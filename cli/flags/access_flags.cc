#include "cli/flags/access_flags.h"

#include "cli/flags/setter.h"
#include "cli/flags/values.h"

namespace tandem::cli {

std::vector<Flag> AccessFlags() {
  constexpr Scopes kAnyEnd = kRouter | kWorker | kClient;
  return {
      {"api-key", kRouter | kClient | kMigration, kSecretValue,
       "Clients' keys, separated by commas; 'NAME: SECRET' names one (none)",
       TANDEM_SET(access.api_keys, access::ApiKeys::Parse(text))},
      {"cluster-token", kAnyEnd, kSecretValue,
       "The token that workers, ranks and admin clients must send (none)",
       TANDEM_SET(access.cluster_tokens, access::ParseSecrets(text))},
      {"metrics-token", kRouter, kSecretValue,
       "A token that only reads /metrics, with cost and revenue, and /status (none)",
       TANDEM_SET(access.metrics_tokens, access::ParseSecrets(text))},
      {"tls-cert", kAnyEnd, "FILE", "This process's certificate and its chain, in PEM",
       TANDEM_SET(access.tls_cert, ParsePath(text))},
      {"tls-key", kAnyEnd, "FILE", "The certificate's private key, in PEM",
       TANDEM_SET(access.tls_key, ParsePath(text))},
      {"tls-ca", kAnyEnd, "FILE", "The CAs to trust when calling a router or a leader",
       TANDEM_SET(access.tls_ca, ParsePath(text))},
      {"tls-cluster-ca", kAnyEnd, "FILE",
       "Your own CAs, whose certificates may join and drain (mutual TLS)",
       TANDEM_SET(access.tls_cluster_ca, ParsePath(text))},
      {"insecure-api", kRouter, "",
       "Let anybody use --http and --grpc beyond loopback, with no key",
       TANDEM_SET(access.insecure_api, ParseBoolean(text))},
      {"insecure-cluster", kRouter | kWorker, "",
       "Let anybody join beyond loopback, with no token or mutual TLS",
       TANDEM_SET(access.insecure_cluster, ParseBoolean(text))},
      {"client-timeout", kRouter, "SECONDS", "How long a client may be idle or slow (120)",
       TANDEM_SET(router.client_timeout_seconds, ParseInteger(text, 1, 86400))},
  };
}

}  // namespace tandem::cli
