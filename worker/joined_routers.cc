#include "worker/joined_routers.h"

#include <utility>

namespace tandem::worker {

void JoinedRouters::Add(const std::shared_ptr<Outbox>& router) {
  all_.push_back(router);
  if (draining_) router->SendDraining(released());
  if (!released()) holding_.push_back(router);
}

void JoinedRouters::Remove(const std::shared_ptr<Outbox>& router) {
  std::erase(all_, router);
  std::erase(holding_, router);
}

bool JoinedRouters::BeginDrain() {
  if (std::exchange(draining_, true)) return false;
  for (const auto& router : all_) router->SendDraining(/*released=*/false);
  return true;
}

void JoinedRouters::OnRelease(const std::shared_ptr<Outbox>& router) {
  std::erase(holding_, router);
}

}  // namespace tandem::worker
