#include "worker/kv_event_publisher.h"

#include <utility>

namespace tandem::worker {
namespace {

// A router takes a message under its lock, so a long list is sent in parts.
constexpr int kTagsPerMessage = 8192;

}  // namespace

void KvEventPublisher::Join(const std::shared_ptr<Outbox>& router) {
  routers_.push_back(router);
  for (const auto& [rank, counts] : tag_counts_) {
    cluster::WorkerMessage message;
    for (const auto& [tag, count] : counts) {
      cluster::KvEvents& events = *message.mutable_kv_events();
      events.set_rank(rank);
      events.mutable_gained()->Resize(events.gained_size() + count, tag);
      if (events.gained_size() >= kTagsPerMessage) router->Send(std::exchange(message, {}));
    }
    if (message.has_kv_events()) router->Send(std::move(message));
  }
}

void KvEventPublisher::Leave(const Outbox& router) {
  std::erase_if(routers_, [&](const auto& each) { return each.get() == &router; });
}

void KvEventPublisher::Publish(const cluster::KvEvents& events) {
  if (events.gained().empty() && events.lost().empty()) return;
  auto& counts = tag_counts_[events.rank()];
  for (const uint64_t tag : events.gained()) ++counts[tag];
  for (const uint64_t tag : events.lost()) {
    if (--counts[tag] <= 0) counts.erase(tag);
  }
  cluster::WorkerMessage message;
  *message.mutable_kv_events() = events;
  for (const auto& router : routers_) router->Send(message);
}

}  // namespace tandem::worker
