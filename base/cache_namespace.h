// Prompts share cached KV only within one namespace.
#pragma once

#include <string>
#include <string_view>

namespace tandem {

// `owner` stands for the request's API key, and is empty if the router has no keys. `salt` is the
// request's cache_salt. Both are UTF-8, which never has the byte 0xFF, so no salt can imitate an
// owner. Disk caches are filed by the result, so it must never change.
inline std::string CacheNamespace(std::string_view owner, std::string_view salt) {
  std::string name;
  if (!owner.empty()) name.append("\xFF").append(owner).append("\xFF");
  return name.append(salt);
}

}  // namespace tandem
