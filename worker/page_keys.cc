#include "worker/page_keys.h"

#include <openssl/sha.h>

namespace tandem::worker {

engine::PageKey ChainKey(const engine::PageKey& parent, std::span<const std::byte> bytes) {
  std::string text(parent.begin(), parent.end());
  text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  engine::PageKey key;
  TANDEM_CHECK(SHA256(reinterpret_cast<const uint8_t*>(text.data()), text.size(), key.data()));
  return key;
}

engine::PageKey RootKey(std::string_view kv_origin, const CacheLayout& layout,
                        std::string_view cache_namespace) {
  const std::string text =
      fmt::format("{}\n{}\n{}\n{}", kv_origin, layout.format(), layout.size(), cache_namespace);
  return ChainKey({}, std::as_bytes(std::span(text)));
}

std::vector<engine::PageKey> PageKeys(const engine::PageKey& root, std::span<const Token> prompt,
                                      int lookahead_tokens) {
  const size_t covered = kPageTokens + lookahead_tokens;
  std::vector<engine::PageKey> keys;
  for (; prompt.size() >= covered; prompt = prompt.subspan(kPageTokens)) {
    keys.push_back(
        ChainKey(keys.empty() ? root : keys.back(), std::as_bytes(prompt.first(covered))));
  }
  return keys;
}

}  // namespace tandem::worker
