// The keys (block hashes) under which the prefix cache holds KV pages. Disk caches are filed by
// them, so they must never change. docs/caching.md defines them.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "base/cache_group.h"
#include "engine/page_pool.h"

namespace tandem::worker {

// SHA-256 of `parent` followed by `bytes`.
engine::PageKey ChainKey(const engine::PageKey& parent, std::span<const std::byte> bytes);

// The parent of the first page's key, for all prompts in a namespace from CacheNamespace.
// `kv_origin` is one of engine::ModelInfo's origins.
engine::PageKey RootKey(std::string_view kv_origin, const CacheLayout& layout,
                        std::string_view cache_namespace);

// Returns a key for each page whose KV the prompt alone determines. A drafter's KV also depends on
// the `lookahead_tokens` tokens after the page, so the key covers them too. It is 0 without one.
std::vector<engine::PageKey> PageKeys(const engine::PageKey& root, std::span<const Token> prompt,
                                      int lookahead_tokens);

// The keys of the pages that a sequence of `length` tokens may take from the cache. Its last page
// is always computed, since the next token is sampled from there.
inline std::span<const engine::PageKey> ReusableKeys(std::span<const engine::PageKey> keys,
                                                     int length) {
  return keys.first(std::min<size_t>(keys.size(), PagesFor(length) - 1));
}

}  // namespace tandem::worker
