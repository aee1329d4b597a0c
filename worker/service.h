// The interface between the step loop and what makes a worker a prefill or a decode worker.
#pragma once

#include <functional>
#include <memory>

#include "base/status.h"
#include "engine/engine.h"
#include "worker/inbox.h"
#include "worker/metrics.h"
#include "worker/options.h"
#include "worker/outbox.h"

namespace tandem::worker {

class Batch;

// Everything that it refers to outlives the service and the step loop.
struct ServiceContext {
  const WorkerOptions& options;
  engine::Engine& engine;
  Inbox& inbox;
  Metrics& metrics;
};

// Owns a worker's requests: it admits them, chooses each step's batch, and moves their KV. Only the
// step loop calls it. It may end a request at any time, even one that is in a step in flight.
class Service {
 public:
  virtual ~Service() = default;

  virtual void OnRouterJoined(const std::shared_ptr<Outbox>& /*router*/) {}
  // Ignores a message that is meant for the other pool, or is about a request that it does not
  // hold.
  virtual void OnMessage(const std::shared_ptr<Outbox>& router,
                         const cluster::RouterMessage& message) = 0;
  // Ends all requests of this router.
  virtual void OnRouterLeft(const Outbox& router) = 0;

  // Admits requests, hands out pages, and fills the empty `batch`. If it adds nothing, it is not
  // called again until the inbox has run a task or a step has finished. `requests_in_flight` is
  // true if a step with requests of this service has been launched and is not yet done.
  virtual void Schedule(Batch& batch, bool requests_in_flight) = 0;
  // The ranks of a unit may plan their steps together. Schedule then leaves the batch empty. If any
  // rank has work for the unit, all call ScheduleWithUnit before any request changes. Its error
  // means that the unit is lost.
  virtual bool plans_with_unit() const { return false; }
  virtual bool has_work_for_unit() const { return false; }
  virtual absl::Status ScheduleWithUnit(Batch& /*batch*/) { return absl::OkStatus(); }

  // Called for a batch that has prompt chunks, when the step's writes to a cache group may be sent.
  virtual void OnCacheWritten(const Batch& /*batch*/, int /*group*/) {}
  // The sequences now hold the step's tokens and the next drafts. Decode tokens have been reported,
  // but not the first tokens of prompts. Entries whose request has ended must be skipped.
  virtual void OnStepDone(const Batch& batch) = 0;

  virtual Load load() const = 0;
};

struct ServiceSpec {
  cluster::Pool pool;
  // The most tokens that the service puts into one step.
  int max_step_tokens = 0;
  std::function<absl::StatusOr<std::unique_ptr<Service>>(const ServiceContext&)> make;
};

// The error of a request whose logits held a NaN.
inline absl::Status NanOutputError() { return DataLoss("the model's output is NaN"); }

}  // namespace tandem::worker
