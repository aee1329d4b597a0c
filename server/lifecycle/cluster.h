#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>

#include "server/lifecycle/dispatcher.h"
#include "server/lifecycle/output_sink.h"
#include "server/lifecycle/pool_report.h"
#include "server/thread_pool.h"
#include "tandem/v1/admin.pb.h"

namespace tandem::server {

// The router's end of a worker's stream. No function blocks or calls back.
class WorkerStream {
 public:
  virtual ~WorkerStream() = default;
  virtual void Send(cluster::RouterMessage message) = 0;
  virtual void Close() = 0;
  // Whether the router is still handling the last message, and so cannot hear the next.
  virtual bool busy() const { return false; }
};

// Gives the Dispatcher a clock and a lock, and carries out its effects. Thread-safe.
//
// The life cycle's lock covers only the state machine, which deals in token ids. The thread that
// brought an event passes the outputs to their sinks after it has released that lock. The KV index
// has a lock of its own, which is always taken first, so no thread waits for the index while it
// holds up the life cycle.
class Cluster {
 public:
  Cluster(const DispatcherOptions& options, std::string served_name, Metrics& metrics);

  // Stands for a call that has been accepted. While it lives, draining workers stay for the
  // requests that the call has yet to submit. It must not outlive the cluster.
  class Admission;
  // Returns null after StopAccepting.
  std::shared_ptr<const Admission> Accept();

  // The request's outputs go to `sink`, as those of its choice number `choice`. An error that is
  // known at admission is pushed before this returns. To cancel, close the sink and then call
  // Cancel, which may come before Submit. Without `admission`, it counts as accepted just now.
  void Submit(RequestId id, Generation generation, std::shared_ptr<OutputSink> sink, int choice,
              const Admission* admission = nullptr);
  void Cancel(RequestId id);
  // Checks that the queue has room now for all choices of one call.
  absl::Status CheckRoom(int choices) const;

  // `stream` must live until Leave. A worker's calls must come one at a time.
  absl::StatusOr<WorkerKey> Join(const cluster::Hello& hello, WorkerStream& stream);
  void Receive(WorkerKey key, const cluster::WorkerMessage& message);
  void Leave(WorkerKey key);

  absl::Status Drain(std::string_view worker_id);
  // From now on the cluster reports that it is not ready, though it serves what is submitted,
  // also on workers that are draining.
  void StopAccepting();
  // Ends all requests with ShuttingDown(), also those that are submitted later.
  void Shutdown();
  // Drops the postponed wake-ups of sinks, and waits for those that have begun.
  void StopWaking() { wakers_.Stop(); }
  static absl::Status ShuttingDown() { return Unavailable("the router is shutting down"); }

  // OK if both pools have a worker that takes requests.
  absl::Status CheckReady() const;
  // OK if each of the options' `health_pools` has such a worker, or if the router is stopping.
  absl::Status CheckHealth() const;

  // Whether CheckHealth and CheckReady are OK.
  struct Serving {
    bool healthy = false;
    bool ready = false;
    bool operator==(const Serving&) const = default;
  };
  // Calls `watcher` now, and whenever either changes. It replaces the earlier watcher, may be null,
  // and must not call back.
  void WatchServing(std::function<void(Serving)> watcher);
  int Context() const;
  // See ModelPin::fingerprint.
  std::string Fingerprint() const;
  v1::GetStatusResponse Status() const;
  Gauges ReadGauges() const;

 private:
  // Is given the time, and calls the dispatcher.
  using Transition = absl::FunctionRef<void(Time)>;

  struct Recipient {
    std::shared_ptr<OutputSink> sink;
    int choice = 0;
  };
  // What is left to do once the locks are released.
  struct Pending {
    Effects effects;
    // One for each of the effects' outputs.
    std::vector<Recipient> recipients;
    // Too many requests are open for one thread to write to all of their clients.
    bool busy = false;
  };

  // Runs `transition` under the life cycle's lock, and sends its messages to the workers.
  Pending RunLocked(Transition transition);
  // These three are called with no lock held.
  void CarryOut(Pending pending);
  void DeliverOutputs(Pending& pending);
  void RoutePrefill(PrefixLookup lookup);
  void Run(Transition transition) { CarryOut(RunLocked(transition)); }

  void TickUntil(const std::stop_token& stop);
  void SendHeartbeats();
  absl::Status CheckPoolLocked(cluster::Pool pool) const;
  absl::Status ReadinessLocked() const;
  absl::Status HealthLocked() const;
  void NotifyWatcherLocked();
  Gauges GaugesLocked() const;

  const std::string served_name_;
  const int max_queue_;
  const std::vector<std::string> health_pools_;
  const Metrics& metrics_;

  std::mutex index_mutex_;
  KvIndex kv_index_;

  // The life cycle's lock, and what it guards.
  mutable std::mutex mutex_;
  Dispatcher dispatcher_;
  PoolReport report_;
  absl::flat_hash_map<RequestId, Recipient> recipients_;
  absl::flat_hash_map<WorkerKey, WorkerStream*> streams_;
  uint64_t last_key_ = 0;
  bool accepting_ = true;
  bool shut_down_ = false;
  std::function<void(Serving)> watcher_;
  // What the watcher was told last.
  std::optional<Serving> watched_;

  ThreadPool wakers_;
  std::jthread ticker_;
};

}  // namespace tandem::server
