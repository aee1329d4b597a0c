// Parses and compares bearer secrets. No error quotes the text that it was given.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace tandem::access {

// A server accepts any of them, and a client sends the first.
using Secrets = std::vector<std::string>;

// Accepts visible ASCII, and drops the white space around it.
absl::StatusOr<std::string> ParseSecret(std::string_view text);
// Parses a comma-separated list.
absl::StatusOr<Secrets> ParseSecrets(std::string_view text);

// The 32 bytes of SHA-256. Comparing digests takes a time that does not tell how much of a guess
// was right.
std::string DigestOfSecret(std::string_view secret);

bool IsOneOf(std::string_view given, const Secrets& secrets);

}  // namespace tandem::access
