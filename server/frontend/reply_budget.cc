#include "server/frontend/reply_budget.h"

#include <iterator>

namespace tandem::server {

void ReplyBudget::Resize(Share& share, size_t from, size_t to) {
  const std::lock_guard lock(mutex_);
  if (share.evicted_) return;
  by_size_.erase({from, &share});
  if (to > 0) by_size_.emplace(to, &share);
  total_ = total_ - from + to;
  while (total_ > limit_) {
    const auto [bytes, largest] = by_size_.extract(std::prev(by_size_.end())).value();
    total_ -= bytes;
    largest->evicted_ = true;
    largest->evict_(ResourceExhausted(
        "the replies that wait to be sent take over {} MiB, and this one is the largest; ask for "
        "less, or stream it and read it as it comes",
        limit_ >> 20));
  }
}

}  // namespace tandem::server
