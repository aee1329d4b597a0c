#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <memory>
#include <vector>

#include "worker/outbox.h"

namespace tandem::worker {

// Publishes KV events, which tell the routers which pages the ranks' prefix caches have gained and
// lost. A router that joins later first gets a list of all cached pages. Not thread-safe.
class KvEventPublisher {
 public:
  void Join(const std::shared_ptr<Outbox>& router);
  void Leave(const Outbox& router);
  void Publish(const cluster::KvEvents& events);

 private:
  std::vector<std::shared_ptr<Outbox>> routers_;
  // For each rank, how many cached pages have each tag.
  std::map<int, absl::flat_hash_map<uint64_t, int>> tag_counts_;
};

}  // namespace tandem::worker
