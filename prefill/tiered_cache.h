#pragma once

#include <absl/container/flat_hash_map.h>

#include <list>
#include <memory>
#include <vector>

#include "prefill/disk/tier.h"
#include "prefill/request.h"
#include "worker/kv_event_publisher.h"
#include "worker/prefix_cache.h"

namespace tandem::prefill {

// What a prefill worker adds to the prefix cache in memory: the disk tier, the KV events for the
// routers, and sharing between requests that are computed at the same time. Only the step loop
// calls it.
class TieredCache {
 public:
  // Returns null without --disk-cache.
  static absl::StatusOr<std::unique_ptr<DiskTier>> OpenDisk(const worker::ServiceContext& context);

  // `disk` may be null.
  TieredCache(const worker::ServiceContext& context, std::unique_ptr<DiskTier> disk);
  TieredCache(const TieredCache&) = delete;
  TieredCache& operator=(const TieredCache&) = delete;
  ~TieredCache();

  // Gives a new request its keys and tags.
  void AssignKeys(PrefillRequest& request, const cluster::Sequence& message) const;

  // The pages in memory that the request could begin with.
  engine::PageLease Match(const PrefillRequest& request);
  // Whether any admitted request will compute the page that follows the request's `matched` pages.
  // This takes constant time, and if it is false, then so is ShouldWaitFor.
  bool IsPending(const PrefillRequest& request, int matched) const;
  // Whether the request should wait, because `other` is computing the same prefix. `other` is
  // `starved` if it could have run in the last step, but other prompts filled that step.
  static bool ShouldWaitFor(const PrefillRequest& request, int matched, const PrefillRequest& other,
                            bool starved);

  // Gives the request all of its pages, beginning with the `matched` ones, and sets how many tokens
  // are computed. If that starts a `disk_load`, then `loaded` is called later, on some thread, with
  // the number of pages to pass to OnLoaded.
  void Admit(PrefillRequest& request, engine::PageLease matched, DiskReader::Done loaded);
  void OnLoaded(PrefillRequest& request, int pages);
  // Caches the finished pages, now that the steps for the request's first `tokens` tokens are done.
  void OnComputed(PrefillRequest& request, int tokens);
  // Must be called when an admitted request ends.
  void OnEnded(const PrefillRequest& request);
  // Removes the request's pages from both tiers, since its KV has turned out to hold a NaN.
  void Discard(const PrefillRequest& request);

  // Sends the routers the KV events since the last call.
  void PublishEvents();
  worker::KvEventPublisher& publisher() { return publisher_; }

 private:
  // The parent of the first key of the entries that have this salt and no owner.
  engine::PageKey UnownedRoot(std::string_view salt) const;
  // Marks the request's cached pages as used on the disk.
  void RefreshOnDisk(const PrefillRequest& request);
  // Caches the request's first `pages` pages in memory. Returns the indexes of the new ones.
  std::vector<int> Insert(PrefillRequest& request, int pages);
  void DropPending(std::span<const engine::PageKey> keys);
  absl::Status CopyPage(engine::PageId from, engine::PageId to);
  void OnCached(engine::PageId page, PageTag tag);
  void OnEvicted(engine::PageId page);

  const worker::ServiceContext context_;
  engine::PagePool& pool_;
  worker::PrefixCache memory_;
  const std::unique_ptr<DiskTier> disk_;
  PageCopier copier_;

  // For each key, how many admitted requests have yet to compute or load that page.
  absl::flat_hash_map<engine::PageKey, int> pending_;
  // [pages]: the tag of each cached page.
  std::vector<PageTag> tags_;
  // The pages that were evicted from memory, oldest first. The disk probably still has them, so the
  // routers are not told of their loss until they drop off this list.
  std::list<PageTag> on_disk_;
  absl::flat_hash_map<PageTag, std::list<PageTag>::iterator> place_on_disk_;
  const int64_t max_on_disk_;
  cluster::KvEvents events_;
  worker::KvEventPublisher publisher_;
};

}  // namespace tandem::prefill
