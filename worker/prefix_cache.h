#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "engine/page_pool.h"
#include "worker/request.h"
#include "worker/service.h"

namespace tandem::worker {

// The prefix cache in the KV pool's memory, as both services use it. Requests whose prompts begin
// alike share the pages of their common prefix, and those pages stay cached until the pool needs
// them. Only the step loop calls it.
class PrefixCache {
 public:
  explicit PrefixCache(const ServiceContext& context);

  // Whether the model's pages can be shared at all. With state groups they cannot.
  bool supported() const { return context_.engine.kv().layout().supports_prefix_caching(); }
  // Whether that is so, and --prefix-cache is on.
  bool enabled() const { return supported() && context_.options.cache.enabled; }

  // The parent of the first key of every prompt in a namespace from CacheNamespace.
  engine::PageKey Root(std::string_view cache_namespace) const;
  // One key for each page whose KV the request's prompt determines.
  std::vector<engine::PageKey> Keys(const Request& request, const engine::PageKey& root) const;
  void AssignKeys(Request& request, const engine::PageKey& root) const {
    request.keys = Keys(request, root);
  }

  // The cached pages that the request could begin with. They never include its last page.
  engine::PageLease Match(const Request& request);
  // Gives the request the `prefix` pages, more pages until `tokens` tokens fit, and a state slot if
  // the model needs one. The pool must have all that.
  void Allocate(Request& request, engine::PageLease prefix, int tokens);
  // Offers the request's first `pages` pages to the cache. They must have keys, and no step may
  // write them any more. Returns the indexes of those that the cache did not have.
  std::vector<int> Insert(Request& request, int pages);
  // Removes the request's keys from the cache, since its KV has turned out to hold a NaN.
  void Discard(const Request& request);

 private:
  const ServiceContext context_;
  engine::PagePool& pool_;
};

}  // namespace tandem::worker
