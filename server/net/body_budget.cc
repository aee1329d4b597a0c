#include "server/net/body_budget.h"

#include <utility>

namespace tandem::server {

BodyBudget::Id BodyBudget::Begin(std::function<void()> evict) {
  const std::lock_guard lock(mutex_);
  bodies_[++last_id_] = {0, std::move(evict)};
  return last_id_;
}

void BodyBudget::Resize(Id id, size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto found = bodies_.find(id);
  if (found == bodies_.end()) return;
  total_ += bytes - std::exchange(found->second.bytes, bytes);
  while (total_ > limit_) {
    const Body oldest = std::move(bodies_.extract(bodies_.begin()).mapped());
    total_ -= oldest.bytes;
    oldest.evict();
  }
}

void BodyBudget::End(Id id) {
  const std::lock_guard lock(mutex_);
  if (const auto body = bodies_.extract(id)) total_ -= body.mapped().bytes;
}

}  // namespace tandem::server
