#pragma once

#include <functional>
#include <memory>

#include "base/status.h"
#include "worker/joined_routers.h"
#include "worker/router_client.h"
#include "worker/service.h"
#include "worker/step_runner.h"
#include "worker/unit/step_barrier.h"

namespace tandem::worker {

// A worker's event loop. It alternates between handling the routers' messages and stepping, on the
// thread that calls Run. It must be destroyed before the service.
class StepLoop {
 public:
  // `on_first_join` is called on the loop's thread. With a `group`, the loop steps together with
  // the other ranks of its unit, and its only router is the unit's leader.
  StepLoop(const ServiceContext& context, Service& service, std::function<void()> on_first_join,
           ep::ProcessGroup* group = nullptr);

  // The callbacks for the routers' clients, which must not outlive the loop.
  RouterEvents Events();

  // Returns OK once drained, a router's reason to refuse the worker, or the error of a step.
  absl::Status Run(const std::stop_token& drain);

  struct Progress {
    // A step was launched or finished, so there may be more to do without a new message.
    bool stepped = false;
    // All ranks have been released and hold no request, and no step is in flight.
    bool drained = false;
  };
  // One iteration of Run: it runs the inbox's tasks and then steps. With `wait`, it first sleeps
  // until there is a task, unless a step is in flight.
  absl::StatusOr<Progress> RunOnce(bool wait);

  // The service's load. A request that has ended counts as running until its pages are free.
  Load load() const;

 private:
  void OnRouterJoined(const std::shared_ptr<Outbox>& router);
  void OnMessage(const std::shared_ptr<Outbox>& router, const cluster::RouterMessage& message);
  void OnRouterLeft(const std::shared_ptr<Outbox>& router);
  // Replaces what the barrier has returned with the state of the step that the ranks plan.
  absl::Status PlanWithUnit(StepBarrier::State& unit);
  void Drain();
  void PublishLoad();

  const ServiceContext context_;
  Service& service_;
  std::function<void()> on_first_join_;
  StepRunner runner_;
  StepBarrier barrier_;
  JoinedRouters routers_;
  bool idle_ = true;
  absl::Status refusal_;
};

}  // namespace tandem::worker
