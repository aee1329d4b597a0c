#include "access/secrets.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

namespace tandem::access {
namespace {

// A secret travels in a header, and gRPC takes 8 KiB of them.
constexpr size_t kMaxSecretBytes = 4096;

}  // namespace

absl::StatusOr<std::string> ParseSecret(std::string_view text) {
  // A secret that was read from a file often ends in a newline.
  const absl::string_view secret = absl::StripAsciiWhitespace(ToAbsl(text));
  if (secret.empty() || secret.size() > kMaxSecretBytes) {
    return InvalidArgument("each secret must have from 1 to {} characters", kMaxSecretBytes);
  }
  if (!std::ranges::all_of(secret, absl::ascii_isgraph)) {
    return InvalidArgument(
        "a secret must be visible ASCII with no spaces; separate several with commas");
  }
  return std::string(secret);
}

absl::StatusOr<Secrets> ParseSecrets(std::string_view text) {
  Secrets secrets;
  for (const absl::string_view item : absl::StrSplit(ToAbsl(text), ',')) {
    ASSIGN_OR_RETURN(secrets.emplace_back(), ParseSecret({item.data(), item.size()}));
  }
  return secrets;
}

std::string DigestOfSecret(std::string_view secret) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  TANDEM_CHECK(SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(),
                      reinterpret_cast<unsigned char*>(digest.data())) != nullptr);
  return digest;
}

bool IsOneOf(std::string_view given, const Secrets& secrets) {
  const std::string digest = DigestOfSecret(given);
  bool found = false;
  for (const std::string& secret : secrets) {
    found |= CRYPTO_memcmp(DigestOfSecret(secret).data(), digest.data(), digest.size()) == 0;
  }
  return found;
}

}  // namespace tandem::access
