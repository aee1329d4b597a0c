#pragma once

#include <list>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "base/address.h"
#include "base/timeouts.h"
#include "worker/refusal_policy.h"
#include "worker/router_client.h"

namespace tandem::worker {

// Keeps a client for every address of every name. The names are looked up again after each
// `dns_refresh`, so routers may come and go behind them.
class RouterSet {
 public:
  RouterSet(std::vector<Address> names, Dialer dialer, cluster::Hello hello, RouterEvents events,
            const Timeouts& timeouts);

 private:
  // Returns `events` with only the fatal refusals.
  RouterEvents WithRefusalPolicy(RouterEvents events);
  void Run(const std::stop_token& stop);
  // `warn` says whether to log a name that has no address.
  void Refresh(bool warn);

  const std::vector<Address> names_;
  const Dialer dialer_;
  const cluster::Hello hello_;
  const RouterEvents events_;
  const Timeouts timeouts_;
  TimeShares shares_;
  // Guards the next two.
  std::mutex mutex_;
  RefusalPolicy refusals_;
  std::set<std::string> logged_refusals_;
  std::list<RouterClient> clients_;
  std::jthread thread_;
};

}  // namespace tandem::worker
