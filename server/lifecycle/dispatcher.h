#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/awake_clock.h"
#include "base/model_identity.h"
#include "server/lifecycle/request.h"
#include "server/lifecycle/scaler.h"

namespace tandem::server {

struct DispatcherOptions {
  std::string router_id;
  ModelIdentity identity;
  int vocab_size = 0;
  // The model's context length, or --max-context if that is less.
  int context = 0;
  // The most requests that may wait for their first token.
  int max_queue = 0;
  // Is sent to each worker that joins, unless it is empty.
  cluster::Vocabulary vocabulary;
  scheduler::Targets targets;
  int scale_window_seconds = 300;
  Timeouts timeouts;
  // The names of the pools without whose workers the router is not healthy.
  std::vector<std::string> health_pools;
};

// All of a router's requests and workers, as a state machine: events and their times go in, and
// effects() come out. It has no clock, thread or socket, so a test can replay any order of events.
// Each submitted request gets outputs until exactly one is the last. A long gap between two events
// is taken for a pause of the router, and counts towards no timeout. Not thread-safe.
class Dispatcher {
 public:
  Dispatcher(const DispatcherOptions& options, Metrics& metrics);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;

  // A call has been accepted, and is being tokenized. Until EndAdmission, draining workers are kept
  // for the requests that it may submit.
  AdmissionId BeginAdmission();
  void EndAdmission(AdmissionId call) { admitting_.erase(call); }

  // From clients. Requests with lower ids are placed first. Without `call`, the request counts as
  // accepted just now.
  void Submit(RequestId id, Generation generation, Time now,
              std::optional<AdmissionId> call = std::nullopt);
  void Cancel(RequestId id, Time now);

  // Answers one of the effects' lookups, with the demand of its sequence and that demand's match.
  // Returns where the prompt was sent, which the caller passes to KvIndex::AddInFlight. Returns
  // nothing if the attempt has ended in the meantime, or if the prefill pool can no longer serve
  // it.
  std::optional<Placement> PlacePrefill(cluster::Prefill message, const Demand& demand,
                                        const PrefixMatch& match, Time now);

  // From workers. A key that was refused or has left is ignored. KV events are for the KvIndex;
  // here they only show that the worker is alive.
  absl::Status Join(WorkerKey key, const cluster::Hello& hello, Time now);
  void Receive(WorkerKey key, const cluster::WorkerMessage& message, Time now);
  void Leave(WorkerKey key, Time now);

  // From the operator.
  absl::Status Drain(std::string_view worker_id);
  // No call will be accepted any more, so draining workers may serve all that have been.
  void StopAccepting(Time now);
  void FailAll(const absl::Status& error, Time now);

  // Enforces the timeouts, releases draining workers, and sizes the pools. Call it ten times a
  // second.
  void Tick(Time now);

  Effects& effects() { return shared_.effects; }
  const WorkerRegistry& registry() const { return shared_.registry; }
  const Scaler& scaler() const { return scaler_; }
  // The open requests that have had no token yet, which is what `max_queue` limits.
  int queued() const { return queued_; }
  // The open requests that a worker is computing, and the others. Both visit every request.
  int running() const;
  int waiting() const { return static_cast<int>(requests_.size()) - running(); }

 private:
  // Calls `event` with an open request, and forgets the request if that ends it.
  template <typename Event>
  void Apply(Request& request, Event event);
  // For a worker's message. It is ignored if that half of the attempt is over.
  template <typename Event>
  void ApplyToAttempt(WorkerKey from, uint64_t attempt, Event event);
  template <typename Event>
  void ApplyToAll(Event event);

  void SetTime(Time now);
  void EvictSilentWorkers();
  void OnHeartbeat(Worker& worker, const cluster::Heartbeat& heartbeat);
  void CountWork(const Worker& worker, const cluster::Heartbeat& heartbeat);
  void MarkDraining(Worker& worker);
  void ReleaseDrainedWorkers();
  bool IsNeeded(WorkerKey key, const Worker& worker) const;
  void Remove(WorkerKey key, std::string_view how);

  DispatcherOptions options_;
  SharedState shared_;
  AwakeClock clock_;
  Scaler scaler_;
  std::map<RequestId, Request> requests_;
  int queued_ = 0;
  uint64_t admissions_ = 0;
  // The calls between BeginAdmission and EndAdmission.
  std::set<AdmissionId> admitting_;
  bool accepting_ = true;
};

}  // namespace tandem::server
