#include "worker/prefix_cache.h"

#include <utility>

#include "worker/page_keys.h"

namespace tandem::worker {

PrefixCache::PrefixCache(const ServiceContext& context)
    : context_(context), pool_(context.engine.kv().pool()) {}

engine::PageKey PrefixCache::Root(std::string_view cache_namespace) const {
  return RootKey(context_.engine.info().kv_origin, context_.engine.kv().layout(), cache_namespace);
}

std::vector<engine::PageKey> PrefixCache::Keys(const Request& request,
                                               const engine::PageKey& root) const {
  const engine::Drafter* drafter = context_.engine.drafter();
  return PageKeys(root, request.sequence.prompt(),
                  drafter != nullptr ? drafter->lookahead_tokens() : 0);
}

engine::PageLease PrefixCache::Match(const Request& request) {
  return pool_.MatchPrefix(ReusableKeys(request.keys, request.prefill_length));
}

void PrefixCache::Allocate(Request& request, engine::PageLease prefix, int tokens) {
  request.cached_pages = prefix.size();
  request.cache_hit_tokens = prefix.size() * kPageTokens;
  context_.metrics.CountCacheHit("memory", request.cache_hit_tokens);
  request.lease = std::move(prefix);
  TANDEM_CHECK(request.lease.GrowTo(tokens).ok());
}

std::vector<int> PrefixCache::Insert(Request& request, int pages) {
  std::vector<int> inserted;
  for (int& index = request.cached_pages; index < pages; ++index) {
    if (pool_.Cache(request.lease.pages()[index], request.keys[index])) inserted.push_back(index);
  }
  return inserted;
}

void PrefixCache::Discard(const Request& request) {
  for (const engine::PageKey& key : request.keys) pool_.Evict(key);
}

}  // namespace tandem::worker
