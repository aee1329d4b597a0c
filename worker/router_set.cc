#include "worker/router_set.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "base/pause.h"
#include "transport/socket.h"

namespace tandem::worker {

RouterSet::RouterSet(std::vector<Address> names, Dialer dialer, cluster::Hello hello,
                     RouterEvents events, const Timeouts& timeouts)
    : names_(std::move(names)),
      dialer_(std::move(dialer)),
      hello_(std::move(hello)),
      events_(WithRefusalPolicy(std::move(events))),
      timeouts_(timeouts),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

RouterEvents RouterSet::WithRefusalPolicy(RouterEvents events) {
  events.joined = [this, joined = std::move(events.joined)](const auto& router) {
    joined(router);
    const std::lock_guard lock(mutex_);
    refusals_.OnJoined();
  };
  events.left = [this, left = std::move(events.left)](const auto& router) {
    left(router);
    const std::lock_guard lock(mutex_);
    refusals_.OnLeft();
  };
  events.refused = [this, refused = std::move(events.refused)](const absl::Status& reason) {
    std::unique_lock lock(mutex_);
    if (refusals_.IsFatal(std::chrono::steady_clock::now())) {
      lock.unlock();
      refused(reason);
    } else if (logged_refusals_.emplace(Message(reason)).second) {
      spdlog::warn("{}; the worker goes on with its other routers", Message(reason));
    }
  };
  return events;
}

void RouterSet::Run(const std::stop_token& stop) {
  Refresh(/*warn=*/true);
  while (Pause(timeouts_.dns_refresh, stop)) Refresh(/*warn=*/false);
}

void RouterSet::Refresh(bool warn) {
  std::vector<Address> current;
  bool complete = true;
  for (const Address& name : names_) {
    const auto addresses = transport::Resolve(name);
    if (addresses.ok()) {
      current.insert(current.end(), addresses->begin(), addresses->end());
      {
        // Each other name stands for at least one more address.
        const std::lock_guard lock(mutex_);
        refusals_.SetAddresses(static_cast<int>(addresses->size() + names_.size() - 1));
      }
      for (const Address& address : *addresses) {
        if (std::ranges::count(clients_, address, &RouterClient::address) > 0) continue;
        clients_.emplace_back(address, dialer_.Named(name.host), hello_, events_, shares_,
                              timeouts_);
      }
      continue;
    }
    complete = false;
    if (warn) spdlog::warn("will keep looking for a router: {}", Message(addresses.status()));
  }
  // A router that has left its name may still be finishing requests, so its stream stays.
  clients_.remove_if([&](RouterClient& client) {
    return complete && std::ranges::count(current, client.address()) == 0 && !client.joined();
  });
}

}  // namespace tandem::worker
