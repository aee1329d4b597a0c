#include "prefill/tiered_cache.h"

#include <algorithm>

#include "base/cache_namespace.h"
#include "worker/page_keys.h"

namespace tandem::prefill {
namespace {

// Each published page takes memory in every router, so the pages on disk are published only up to
// this many times the size of the pool.
constexpr int64_t kMaxPublishedPools = 8;

// The keys of the pages that the request may take from the cache.
std::span<const engine::PageKey> WantedKeys(const PrefillRequest& request) {
  // The prompt's log-probabilities come from logits, which are not cached.
  if (request.wants_prompt_logprobs) return {};
  return request.has_siblings ? request.keys
                              : worker::ReusableKeys(request.keys, request.prefill_length);
}

// The aliases of the request's pages from `begin` to `end`, or none if it has none.
std::span<const engine::PageKey> AliasKeys(const PrefillRequest& request, size_t begin,
                                           size_t end) {
  if (request.alias_keys.size() < end) return {};
  return std::span(request.alias_keys).first(end).subspan(begin);
}

}  // namespace

absl::StatusOr<std::unique_ptr<DiskTier>> TieredCache::OpenDisk(
    const worker::ServiceContext& context) {
  const worker::WorkerOptions& options = context.options;
  const engine::ModelInfo& model = context.engine.info();
  if (!options.cache.disk) return nullptr;
  if (!context.engine.kv().layout().supports_prefix_caching()) {
    return InvalidArgument(
        "--disk-cache needs a model whose prefixes can be cached, and {} keeps state for each "
        "sequence",
        model.architecture);
  }
  const UnownedEntries unowned = UnownedEntries::Find(*options.cache.disk, model.checkpoint);
  worker::Metrics& metrics = context.metrics;
  // With context parallelism, a rank also gets the pages that others compute of its prompts.
  const int from_other_ranks =
      static_cast<int>(std::min(int64_t{options.ranks - 1} * options.chunk_tokens,
                                int64_t{model.prefill.exchange_pages} * kPageTokens));
  return DiskTier::Open({.folder = *options.cache.disk,
                         .max_bytes = options.cache.disk_size,
                         .max_step_tokens = options.chunk_tokens + from_other_ranks,
                         .read_timeout = options.timeouts.disk_read,
                         .unowned = unowned,
                         .kv_origin = unowned.in_use ? model.format1_kv_origin : model.kv_origin,
                         .on_write = [&metrics] { metrics.CountDiskWrite(); },
                         .on_error = [&metrics] { metrics.CountDiskError(); }},
                        context.engine.kv(), context.inbox);
}

TieredCache::TieredCache(const worker::ServiceContext& context, std::unique_ptr<DiskTier> disk)
    : context_(context),
      pool_(context.engine.kv().pool()),
      memory_(context),
      disk_(std::move(disk)),
      copier_(context.engine.kv()),
      tags_(pool_.total()),
      max_on_disk_(disk_ ? std::min(disk_->capacity() / context.options.ranks,
                                    kMaxPublishedPools * pool_.total())
                         : 0) {
  pool_.OnEvict([this](engine::PageId page) { OnEvicted(page); });
}

TieredCache::~TieredCache() { pool_.OnEvict(nullptr); }

engine::PageKey TieredCache::UnownedRoot(std::string_view salt) const {
  return worker::RootKey(context_.engine.info().format1_kv_origin, context_.engine.kv().layout(),
                         salt);
}

void TieredCache::AssignKeys(PrefillRequest& request, const cluster::Sequence& message) const {
  const std::span<const Token> prompt = request.sequence.prompt();
  // This id is the same for all choices of one prompt. A resumed answer has left its siblings.
  const uint64_t siblings =
      std::ssize(prompt) == request.prefill_length ? message.choice_group() : 0;
  if (!memory_.supported() || (!memory_.enabled() && siblings == 0)) return;
  const auto siblings_bytes = std::as_bytes(std::span(&siblings, 1));

  const std::string scope = CacheNamespace(message.cache_owner(), message.cache_salt());
  const bool unowned = disk_ && disk_->unowned().in_use && message.cache_owner().empty();
  engine::PageKey root = unowned ? UnownedRoot(message.cache_salt()) : memory_.Root(scope);
  if (disk_ && disk_->unowned().heir == message.cache_owner()) {
    request.alias_keys = memory_.Keys(request, UnownedRoot(message.cache_salt()));
  }
  // With the cache off, only the prompt's other choices may find its pages.
  if (!memory_.enabled()) root = worker::ChainKey(root, siblings_bytes);
  memory_.AssignKeys(request, root);
  request.full_page_keys = static_cast<int>(request.keys.size());
  request.has_siblings = siblings != 0;
  request.tags = TagPages(prompt, scope, siblings);
  if (!request.has_siblings || request.full_page_keys == PagesFor(request.prefill_length)) return;

  // The last page gets a key and a tag that only the siblings have.
  const engine::PageKey parent = request.keys.empty() ? root : request.keys.back();
  const auto rest = prompt.subspan(size_t{kPageTokens} * request.full_page_keys);
  request.keys.push_back(
      worker::ChainKey(worker::ChainKey(parent, siblings_bytes), std::as_bytes(rest)));
  request.tags[request.full_page_keys] = request.tags.back();
}

engine::PageLease TieredCache::Match(const PrefillRequest& request) {
  return pool_.MatchPrefix(WantedKeys(request));
}

bool TieredCache::IsPending(const PrefillRequest& request, int matched) const {
  return matched < std::ssize(request.keys) && pending_.contains(request.keys[matched]);
}

bool TieredCache::ShouldWaitFor(const PrefillRequest& request, int matched,
                                const PrefillRequest& other, bool starved) {
  // A much shorter prompt does not queue behind a starved long one, but computes the prefix itself.
  const int own_tokens = request.prefill_length - matched * kPageTokens;
  if (starved && 2 * own_tokens < other.prefill_length - other.computed) return false;
  return other.admitted() && matched < std::ssize(WantedKeys(request)) &&
         other.cached_pages <= matched && matched < std::ssize(other.keys) &&
         other.keys[matched] == request.keys[matched];
}

void TieredCache::Admit(PrefillRequest& request, engine::PageLease matched,
                        DiskReader::Done loaded) {
  const int pages = PagesFor(request.prefill_length);
  // A sibling's last page cannot be shared, since the last token is computed again. It is copied.
  const bool copies =
      matched.size() == pages && pool_.free() > PagesFor(request.reserved_tokens) - pages;
  engine::PageLease prefix = matched.Share(std::min(matched.size(), pages - 1));
  if (!copies) matched = {};
  memory_.Allocate(request, std::move(prefix), request.reserved_tokens);
  for (const auto& key : std::span(request.keys).subspan(request.cached_pages)) ++pending_[key];
  if (copies && CopyPage(matched.pages().back(), request.lease.pages()[pages - 1]).ok()) {
    const int copied_tokens = request.prefill_length - 1 - request.cache_hit_tokens;
    request.cache_hit_tokens += copied_tokens;
    context_.metrics.CountCacheHit("memory", copied_tokens);
  }
  request.computed = request.cache_hit_tokens;
  if (!disk_) return;

  const int in_memory = request.cached_pages;
  request.last_used = CacheFolder::Time::clock::now();
  RefreshOnDisk(request);
  const auto keys = worker::ReusableKeys(WantedKeys(request), request.prefill_length);
  if (in_memory >= std::ssize(keys)) return;
  request.disk_load = disk_->reader().Begin(
      keys.subspan(in_memory), request.lease.pages().first(keys.size()).subspan(in_memory),
      std::move(loaded), AliasKeys(request, in_memory, keys.size()));
}

void TieredCache::RefreshOnDisk(const PrefillRequest& request) {
  disk_->Refresh(std::span(request.keys).first(request.cached_pages), request.last_used,
                 AliasKeys(request, 0, request.cached_pages));
}

absl::Status TieredCache::CopyPage(engine::PageId from, engine::PageId to) {
  std::vector<std::byte> bytes(copier_.bytes());
  RETURN_IF_ERROR(copier_.Read(from, bytes));
  return copier_.Write(to, bytes);
}

void TieredCache::OnLoaded(PrefillRequest& request, int pages) {
  request.disk_load.reset();
  if (pages == 0) return;
  Insert(request, request.cached_pages + pages);
  request.cache_hit_tokens = request.computed = request.cached_pages * kPageTokens;
  context_.metrics.CountCacheHit("disk", pages * kPageTokens);
  RefreshOnDisk(request);
}

void TieredCache::OnComputed(PrefillRequest& request, int tokens) {
  const int finished = std::min<int>(request.FinishedPages(tokens), std::ssize(request.keys));
  std::vector<int> inserted = Insert(request, finished);
  if (!disk_) return;
  std::erase_if(inserted, [&](int index) { return index >= request.full_page_keys; });
  disk_->Store(request.lease, request.keys, inserted, request.last_used);
}

std::vector<int> TieredCache::Insert(PrefillRequest& request, int pages) {
  DropPending(std::span(request.keys).first(pages).subspan(request.cached_pages));
  std::vector<int> inserted = memory_.Insert(request, pages);
  for (const int index : inserted) OnCached(request.lease.pages()[index], request.tags[index]);
  return inserted;
}

void TieredCache::OnEnded(const PrefillRequest& request) {
  DropPending(std::span(request.keys).subspan(request.cached_pages));
}

void TieredCache::DropPending(std::span<const engine::PageKey> keys) {
  for (const engine::PageKey& key : keys) {
    if (--pending_.at(key) == 0) pending_.erase(key);
  }
}

void TieredCache::Discard(const PrefillRequest& request) {
  memory_.Discard(request);
  if (!disk_) return;
  disk_->Discard(request.keys);
  disk_->Discard(request.alias_keys);
}

void TieredCache::OnCached(engine::PageId page, PageTag tag) {
  tags_[static_cast<size_t>(page)] = tag;
  if (const auto known = place_on_disk_.extract(tag)) {
    on_disk_.erase(known.mapped());
  } else {
    events_.add_gained(static_cast<uint64_t>(tag));
  }
}

void TieredCache::OnEvicted(engine::PageId page) {
  const PageTag tag = tags_[static_cast<size_t>(page)];
  // Pages that differ only in the drafter's look-ahead tokens have the same tag.
  if (place_on_disk_.contains(tag)) return events_.add_lost(static_cast<uint64_t>(tag));
  place_on_disk_[tag] = on_disk_.insert(on_disk_.end(), tag);
  if (std::ssize(on_disk_) <= max_on_disk_) return;
  events_.add_lost(static_cast<uint64_t>(on_disk_.front()));
  place_on_disk_.erase(on_disk_.front());
  on_disk_.pop_front();
}

void TieredCache::PublishEvents() {
  if (memory_.enabled()) publisher_.Publish(events_);
  events_.Clear();
}

}  // namespace tandem::prefill
