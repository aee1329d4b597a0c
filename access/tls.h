#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "access/credentials.h"
#include "access/pem.h"

namespace tandem::access {

// The files of --tls-cert, --tls-key, --tls-ca and --tls-cluster-ca. Immutable, so any thread may
// use it.
class Tls {
 public:
  static absl::StatusOr<std::shared_ptr<const Tls>> Load(const Options& options);

  // These three are empty without --tls-cert.
  const std::string& chain_pem() const { return chain_pem_; }
  const std::string& key_pem() const { return key_pem_; }
  SSL_CTX* server_context() const { return context_.get(); }

  bool trusts_authorities() const { return server_authorities_ != nullptr; }
  bool admits_certificates() const { return client_authorities_ != nullptr; }

  // Whether to trust a peer whose handshake has shown that it holds the key of the first
  // certificate in `chain_pem`. That must be this process's own, or an authority must have signed
  // it. For a server, which must be `server_name`, the authorities of both files count. For a
  // client, which has no `server_name`, only those of --tls-cluster-ca do. The error is the reason
  // alone.
  absl::Status Verify(std::string_view chain_pem,
                      const std::optional<std::string>& server_name) const;

 private:
  absl::Status LoadIdentity(const Options& options);
  absl::Status LoadAuthorities(const Options& options);

  Certificate own_;
  std::string chain_pem_;
  std::string key_pem_;
  std::shared_ptr<SSL_CTX> context_;
  // Each is null if it would be empty.
  std::shared_ptr<X509_STORE> server_authorities_;
  std::shared_ptr<X509_STORE> client_authorities_;
};

}  // namespace tandem::access
