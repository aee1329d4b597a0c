#include "worker/step_loop.h"

#include <absl/strings/escaping.h>
#include <spdlog/spdlog.h>

#include <utility>

namespace tandem::worker {
namespace {

void LogArrival(const cluster::Sequence& sequence) {
  if (sequence.request_id().empty()) return;
  spdlog::info("request {} has come, with {} tokens", absl::CHexEscape(sequence.request_id()),
               sequence.tokens_size());
}

}  // namespace

StepLoop::StepLoop(const ServiceContext& context, Service& service,
                   std::function<void()> on_first_join, ep::ProcessGroup* group)
    : context_(context),
      service_(service),
      on_first_join_(std::move(on_first_join)),
      runner_(context, service),
      barrier_(group) {}

RouterEvents StepLoop::Events() {
  return {
      .joined =
          [this](const auto& router) {
            context_.inbox.Post([this, router] { OnRouterJoined(router); });
          },
      .received =
          [this](const auto& router, cluster::RouterMessage message) {
            context_.inbox.Post(
                [this, router, message = std::move(message)] { OnMessage(router, message); });
          },
      .left =
          [this](const auto& router) {
            context_.inbox.Post([this, router] { OnRouterLeft(router); });
          },
      .refused =
          [this](const auto& reason) {
            context_.inbox.Post([this, reason] { refusal_ = reason; });
          },
      .load = [this] { return context_.metrics.load(); },
  };
}

absl::Status StepLoop::Run(const std::stop_token& drain) {
  const std::stop_callback on_stop(drain, [this] { context_.inbox.Post([this] { Drain(); }); });
  Progress progress;
  while (refusal_.ok() && !progress.drained) {
    ASSIGN_OR_RETURN(progress, RunOnce(/*wait=*/!progress.stepped));
  }
  return refusal_;
}

absl::StatusOr<StepLoop::Progress> StepLoop::RunOnce(bool wait) {
  const bool was_in_flight = runner_.in_flight();
  context_.inbox.Run(wait && !was_in_flight);
  const bool has_batch = runner_.Prepare() || service_.has_work_for_unit();
  PublishLoad();
  Outbox* leader = routers_.all().empty() ? nullptr : routers_.all()[0].get();
  const StepBarrier::State own{.has_batch = has_batch,
                               .needs_results = runner_.NeedsResults(),
                               .drained = routers_.released() && idle_,
                               .metadata = runner_.Describe()};
  ASSIGN_OR_RETURN(StepBarrier::State unit, barrier_.Sync(own, leader));
  const bool was_due = unit.has_batch;
  if (was_due && service_.plans_with_unit()) {
    RETURN_IF_ERROR(Annotate(PlanWithUnit(unit), "a step failed"));
  }
  const absl::Status status =
      unit.has_batch ? runner_.Launch(unit.metadata, unit.needs_results) : runner_.Flush();
  RETURN_IF_ERROR(Annotate(status, "a step failed"));
  // A finished step may have freed pages or completed a prefix, and so made a batch possible.
  return Progress{.stepped = was_due || was_in_flight, .drained = unit.drained};
}

absl::Status StepLoop::PlanWithUnit(StepBarrier::State& unit) {
  ASSIGN_OR_RETURN(const bool has_batch, runner_.PrepareWithUnit());
  PublishLoad();
  ASSIGN_OR_RETURN(unit, barrier_.Merge({.has_batch = has_batch,
                                         .needs_results = runner_.NeedsResults(),
                                         .drained = unit.drained,
                                         .metadata = runner_.Describe()}));
  return absl::OkStatus();
}

Load StepLoop::load() const {
  Load load = service_.load();
  load.running += runner_.ended_in_flight();
  return load;
}

void StepLoop::OnRouterJoined(const std::shared_ptr<Outbox>& router) {
  routers_.Add(router);
  service_.OnRouterJoined(router);
  if (on_first_join_) std::exchange(on_first_join_, nullptr)();
}

void StepLoop::OnMessage(const std::shared_ptr<Outbox>& router,
                         const cluster::RouterMessage& message) {
  if (message.has_drain()) {
    Drain();
  } else if (message.has_release()) {
    routers_.OnRelease(router);
  } else if (message.has_wake()) {
    barrier_.OnWake(message.wake().round());
  } else if (routers_.released() && (message.has_reserve() || message.has_prefill())) {
    // A router that has just joined sent this before it had heard of the drain.
    const uint64_t number =
        message.has_reserve() ? message.reserve().attempt() : message.prefill().attempt();
    AttemptId{router, number}.TurnAway();
  } else {
    if (message.has_reserve()) LogArrival(message.reserve().sequence());
    if (message.has_prefill()) LogArrival(message.prefill().sequence());
    service_.OnMessage(router, message);
  }
}

void StepLoop::OnRouterLeft(const std::shared_ptr<Outbox>& router) {
  service_.OnRouterLeft(*router);
  routers_.Remove(router);
}

void StepLoop::Drain() {
  if (!routers_.BeginDrain()) return;
  const Load load = this->load();
  spdlog::info("draining, with {} requests to finish", load.running + load.waiting);
}

void StepLoop::PublishLoad() {
  const Load load = this->load();
  context_.metrics.SetLoad(load);
  const bool was_idle = std::exchange(idle_, load.idle());
  if (was_idle || !idle_) return;
  for (const auto& router : routers_.all()) router->SendHeartbeat();
}

}  // namespace tandem::worker
