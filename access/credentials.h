// The secrets and certificates with which a process authenticates itself and its peers.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "base/status.h"

namespace tandem::access {

class Tls;

// A server accepts any of them, and a client sends the first.
using Secrets = std::vector<std::string>;

// Parses a comma-separated list. An error does not quote the text.
absl::StatusOr<Secrets> ParseSecrets(std::string_view text);

// The flags. A path is empty if it is not given.
struct Options {
  Secrets api_keys;
  Secrets cluster_tokens;
  std::filesystem::path tls_cert;
  std::filesystem::path tls_key;
  std::filesystem::path tls_ca;
  bool insecure_cluster = false;
};

struct Credentials {
  // Reads and checks the files. An error names the flag, the file and the fault.
  static absl::StatusOr<Credentials> Load(const Options& options);

  // Whether this process has a certificate, and so serves TLS.
  bool serves_tls() const;
  // Whether it also has authorities to check its callers' certificates against.
  bool mutual_tls() const;

  // Refuses a numeric address for workers or ranks to join, if it is beyond loopback and nothing
  // authenticates them.
  absl::Status CheckClusterAddress(const Address& address) const;

  Secrets api_keys;
  Secrets cluster_tokens;
  // Null if no TLS file is given.
  std::shared_ptr<const Tls> tls;
  bool insecure_cluster = false;
};

// `address` is numeric.
bool IsLoopback(const Address& address);

}  // namespace tandem::access
