// The keys of a router's clients, and whose prefix cache each one uses.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/status.h"

namespace tandem::access {

// A key may have a name. Keys of one name have one cache owner, and a key without a name has an
// owner of its own. An owner depends on nothing else, so all routers agree on it, before and after
// a restart. Disk caches are filed by owner, so these strings must never change.
//
// Any thread may read it once it is filled.
class ApiKeys {
 public:
  // Parses a comma-separated list whose items are "SECRET" or "NAME: SECRET". A secret holds no
  // space, so the two forms cannot be confused. An error does not quote the text.
  static absl::StatusOr<ApiKeys> Parse(std::string_view text);

  bool empty() const { return owners_.empty(); }
  size_t size() const { return owners_.size(); }

  // The first key's secret, which is what a client sends, and its owner. There must be a key.
  const std::string& front() const { return first_secret_; }
  const std::string& front_owner() const { return *FindOwner(first_secret_); }

  // Returns null if `secret` is no key. The time taken does not tell how much of a guess was right.
  const std::string* FindOwner(std::string_view secret) const;

 private:
  absl::Status Add(std::string_view item);

  std::string first_secret_;
  // By the digest of the secret.
  std::map<std::string, std::string> owners_;
};

// The cache owner of the keys with this name. Fails if no key can have the name.
absl::StatusOr<std::string> OwnerOfName(std::string_view name);

}  // namespace tandem::access
