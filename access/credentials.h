// The secrets and certificates with which a process authenticates itself and its peers.
#pragma once

#include <filesystem>
#include <memory>

#include "access/api_keys.h"
#include "access/secrets.h"
#include "base/address.h"
#include "base/status.h"

namespace tandem::access {

class Tls;

// The flags. A path is empty if it is not given.
struct Options {
  ApiKeys api_keys;
  Secrets cluster_tokens;
  Secrets metrics_tokens;
  std::filesystem::path tls_cert;
  std::filesystem::path tls_key;
  // These authorities vouch for the servers that this process calls. They admit nobody.
  std::filesystem::path tls_ca;
  // These do the same, and the certificates that they sign are also admitted to the cluster.
  std::filesystem::path tls_cluster_ca;
  bool insecure_api = false;
  bool insecure_cluster = false;
};

struct Credentials {
  // Reads and checks the files. An error names the flag, the file and the fault.
  static absl::StatusOr<Credentials> Load(const Options& options);

  // Whether this process has a certificate, and so serves TLS.
  bool serves_tls() const;
  // Whether it also admits its callers by their certificates.
  bool mutual_tls() const;

  // Each of these refuses to listen on a numeric address beyond loopback without credentials,
  // unless a flag accepts the risk. The first is for clients, the second for workers or ranks to
  // join, and the third for a worker's metrics.
  absl::Status CheckApiAddress(const Address& address) const;
  absl::Status CheckClusterAddress(const Address& address) const;
  absl::Status CheckMetricsAddress(const Address& address) const;

  ApiKeys api_keys;
  Secrets cluster_tokens;
  Secrets metrics_tokens;
  // Null if no TLS file is given.
  std::shared_ptr<const Tls> tls;
  bool insecure_api = false;
  bool insecure_cluster = false;
};

// `address` is numeric.
bool IsLoopback(const Address& address);

}  // namespace tandem::access
