#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "base/address.h"
#include "base/status.h"
#include "base/timeouts.h"
#include "worker/channel.h"
#include "worker/metrics.h"
#include "worker/outbox.h"
#include "worker/time_shares.h"
#include "worker/watchdog.h"

namespace tandem::worker {

// Called on a client's own thread, and in order for each stream. They must not block.
struct RouterEvents {
  std::function<void(const std::shared_ptr<Outbox>&)> joined;
  std::function<void(const std::shared_ptr<Outbox>&, cluster::RouterMessage)> received;
  std::function<void(const std::shared_ptr<Outbox>&)> left;
  // A router does not let this worker in. A RouterSet calls it only if no other router does either.
  std::function<void(const absl::Status&)> refused;
  // Returns the load that a heartbeat reports.
  std::function<Load()> load;
  // Set only by a rank of a unit, whose heartbeats also report this.
  std::function<Pace()> pace;
};

// 200 ms, or less if that is needed for five heartbeats to fit into the routers' timeout.
Timeouts::Duration HeartbeatPeriod(const Timeouts& timeouts);

// Holds one stream to one address, and dials again whenever it ends. Heartbeats come from a thread
// of its own, so they go on during a long step. It ends the stream itself if the router has been
// silent for Timeouts::router_heartbeat.
class RouterClient {
 public:
  // What it gets by reference must outlive it. One that dials a unit's leader logs nothing.
  RouterClient(Address address, Dialer dialer, const cluster::Hello& hello,
               const RouterEvents& events, TimeShares& shares, const Timeouts& timeouts);
  // Gives the router a moment to read what is queued.
  ~RouterClient();

  const Address& address() const { return address_; }
  bool joined();

 private:
  class Call;

  void Run(const std::stop_token& stop);
  // Joins, and passes messages on until the stream ends. Returns why it ended.
  absl::Status RunStream(Call& call);

  const Address address_;
  const Dialer dialer_;
  const cluster::Hello& hello_;
  const RouterEvents& events_;
  TimeShares& shares_;
  const Timeouts timeouts_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::shared_ptr<Call> call_;
  bool joined_ = false;
  std::jthread thread_;
};

}  // namespace tandem::worker
