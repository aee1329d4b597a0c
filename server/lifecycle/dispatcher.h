#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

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
};

// All of a router's requests and workers, as a state machine: events and their times go in, and
// effects() come out. It has no clock, thread or socket, so a test can replay any order of events.
// Each submitted request gets outputs until exactly one is the last. Not thread-safe.
class Dispatcher {
 public:
  Dispatcher(const DispatcherOptions& options, Metrics& metrics);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;

  // From clients. Requests with lower ids are placed first.
  void Submit(RequestId id, Generation generation, Time now);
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
  void FailAll(const absl::Status& error, Time now);

  // Enforces the timeouts, and sizes the pools. Call it several times a second.
  void Tick(Time now);

  Effects& effects() { return shared_.effects; }
  const WorkerRegistry& registry() const { return shared_.registry; }
  const Scaler& scaler() const { return scaler_; }
  // Count the open requests that have had no token yet, and those that have.
  int waiting() const { return waiting_; }
  int running() const { return static_cast<int>(requests_.size()) - waiting_; }

 private:
  // Calls `event` with an open request, and forgets the request if that ends it.
  template <typename Event>
  void Apply(Request& request, Event event);
  template <typename Event>
  void ApplyToAttempt(uint64_t attempt, Event event);
  template <typename Event>
  void ApplyToAll(Event event);

  void OnHeartbeat(Worker& worker, const cluster::Heartbeat& heartbeat);
  void CountWork(const Worker& worker, const cluster::Heartbeat& heartbeat);
  void MarkDraining(Worker& worker);
  void Remove(WorkerKey key, std::string_view how);

  DispatcherOptions options_;
  SharedState shared_;
  Scaler scaler_;
  std::map<RequestId, Request> requests_;
  int waiting_ = 0;
};

}  // namespace tandem::server
