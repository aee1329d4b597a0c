#include "access/api_keys.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "access/secrets.h"

namespace tandem::access {
namespace {

constexpr std::string_view kAfterName = ": ";
constexpr size_t kMaxNameBytes = 64;

// The prefix keeps the owner from being the plain SHA-256 of the secret, which other systems may
// store or accept.
std::string OwnerOfUnnamedKey(const std::string& secret) {
  return "key:" + absl::BytesToHexString(DigestOfSecret("tandem cache owner\n" + secret));
}

}  // namespace

absl::StatusOr<std::string> OwnerOfName(std::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("._-@").find(c) != std::string_view::npos;
  };
  if (name.empty() || name.size() > kMaxNameBytes || !std::ranges::all_of(name, allowed)) {
    return InvalidArgument("a key's name must have from 1 to {} letters, digits or . _ - @",
                           kMaxNameBytes);
  }
  return fmt::format("name:{}", name);
}

absl::StatusOr<ApiKeys> ApiKeys::Parse(std::string_view text) {
  ApiKeys keys;
  for (const absl::string_view item : absl::StrSplit(ToAbsl(text), ',')) {
    const absl::string_view stripped = absl::StripAsciiWhitespace(item);
    RETURN_IF_ERROR(keys.Add({stripped.data(), stripped.size()}));
  }
  return keys;
}

absl::Status ApiKeys::Add(std::string_view item) {
  std::string owner;
  // "alice: $UNSET" would otherwise become a key that anybody can guess.
  if (item.ends_with(':') && OwnerOfName(item.substr(0, item.size() - 1)).ok()) {
    return InvalidArgument("a key has a name and a colon, but no secret after them");
  }
  if (const size_t end = item.find(kAfterName); end != std::string_view::npos) {
    ASSIGN_OR_RETURN(owner, OwnerOfName(item.substr(0, end)));
    item.remove_prefix(end + kAfterName.size());
  }
  ASSIGN_OR_RETURN(const std::string secret, ParseSecret(item));
  if (owner.empty()) owner = OwnerOfUnnamedKey(secret);
  if (empty()) first_secret_ = secret;
  if (owners_.emplace(DigestOfSecret(secret), owner).first->second != owner) {
    return InvalidArgument("one secret is given twice, and not with the same name");
  }
  return absl::OkStatus();
}

const std::string* ApiKeys::FindOwner(std::string_view secret) const {
  const auto found = owners_.find(DigestOfSecret(secret));
  return found == owners_.end() ? nullptr : &found->second;
}

}  // namespace tandem::access
