#include "engine/page_pool.h"

#include <limits>
#include <utility>

namespace tandem::engine {

PageLease::PageLease(PageLease&& other) noexcept
    : pool_(other.pool_),
      pages_(std::exchange(other.pages_, {})),
      state_slot_(std::exchange(other.state_slot_, kNoStateSlot)) {}

PageLease& PageLease::operator=(PageLease&& other) noexcept {
  if (this != &other) {
    ReleaseAll();
    pool_ = other.pool_;
    pages_ = std::exchange(other.pages_, {});
    state_slot_ = std::exchange(other.state_slot_, kNoStateSlot);
  }
  return *this;
}

PageLease::~PageLease() { ReleaseAll(); }

void PageLease::ReleaseAll() {
  ShrinkTo(0);
  if (state_slot_ == kNoStateSlot) return;
  pool_->free_state_slots_.push_back(std::exchange(state_slot_, kNoStateSlot));
}

absl::Status PageLease::GrowTo(int tokens) {
  TANDEM_CHECK(pool_ != nullptr);
  const int missing = PagesFor(tokens) - size();
  if (missing > pool_->free()) {
    return ResourceExhausted("{} KV pages are needed and {} are free", missing, pool_->free());
  }
  if (pool_->has_state_ && state_slot_ == kNoStateSlot) {
    if (pool_->free_state_slots_.empty()) return ResourceExhausted("no KV state slot is free");
    state_slot_ = pool_->free_state_slots_.back();
    pool_->free_state_slots_.pop_back();
  }
  for (int i = 0; i < missing; ++i) pages_.push_back(pool_->TakeFree());
  return absl::OkStatus();
}

void PageLease::ShrinkTo(int tokens) {
  while (std::ssize(pages_) > PagesFor(tokens)) {
    pool_->Release(pages_.back());
    pages_.pop_back();
  }
}

PageLease PageLease::Share(int pages) const {
  TANDEM_CHECK(pages >= 0 && pages <= std::ssize(pages_));
  PageLease shared(pool_);
  shared.pages_.assign(pages_.begin(), pages_.begin() + pages);
  for (const PageId page : shared.pages_) ++pool_->At(page).references;
  return shared;
}

PagePool::PagePool(int pages, int state_slots) : pages_(pages), has_state_(state_slots > 0) {
  unused_.reserve(pages);
  for (int page = pages - 1; page >= 0; --page) unused_.push_back(PageId{page});
  for (int slot = state_slots - 1; slot >= 0; --slot) free_state_slots_.push_back(slot);
}

int PagePool::free_state_slots() const {
  return has_state_ ? static_cast<int>(free_state_slots_.size()) : std::numeric_limits<int>::max();
}

absl::StatusOr<PageLease> PagePool::Reserve(int tokens) {
  PageLease lease(this);
  RETURN_IF_ERROR(lease.GrowTo(tokens));
  return lease;
}

PageLease PagePool::MatchPrefix(std::span<const PageKey> keys) {
  PageLease lease(this);
  for (const PageKey& key : keys) {
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) break;
    Page& page = At(found->second);
    if (page.references++ == 0) evictable_.erase(page.in_evictable);
    lease.pages_.push_back(found->second);
  }
  return lease;
}

bool PagePool::Cache(PageId page, const PageKey& key) {
  TANDEM_CHECK(At(page).references > 0);
  if (At(page).key || !by_key_.try_emplace(key, page).second) return false;
  At(page).key = key;
  return true;
}

void PagePool::Evict(const PageKey& key) {
  const auto entry = by_key_.extract(key);
  if (entry.empty()) return;
  const PageId id = entry.mapped();
  Page& page = At(id);
  page.key.reset();
  if (page.references == 0) {
    evictable_.erase(page.in_evictable);
    unused_.push_back(id);
  }
  if (on_evict_) on_evict_(id);
}

PageId PagePool::TakeFree() {
  if (unused_.empty()) Evict(At(evictable_.front()).key.value());
  const PageId id = unused_.back();
  unused_.pop_back();
  At(id).references = 1;
  return id;
}

void PagePool::Release(PageId id) {
  Page& page = At(id);
  if (--page.references > 0) return;
  if (page.key) {
    page.in_evictable = evictable_.insert(evictable_.end(), id);
  } else {
    unused_.push_back(id);
  }
}

}  // namespace tandem::engine
