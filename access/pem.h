// Certificates and keys in PEM, as OpenSSL's objects.
#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace tandem::access {

using Certificate = std::shared_ptr<X509>;
using PrivateKey = std::shared_ptr<EVP_PKEY>;

// These skip PEM blocks of other kinds, and fail if there is none of their own kind. No error
// quotes the text.
absl::StatusOr<std::vector<Certificate>> ParseCertificates(std::string_view pem);
absl::StatusOr<PrivateKey> ParsePrivateKey(std::string_view pem);

std::string ToPem(const Certificate& certificate);
std::string ToPem(const PrivateKey& key);

// Returns why this thread's last call into OpenSSL failed, and clears OpenSSL's error queue.
std::string TakeOpenSslError();

}  // namespace tandem::access
