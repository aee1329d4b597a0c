// Runs a service's batches on the engine, and overlaps the host's work with the device's.
//
// With an asynchronous engine, step n stays in flight while step n + 1 is scheduled and launched.
// The results of step n are processed after that, so the device never waits for the host:
//
//   host:    schedule, launch 1 | schedule, launch 2, finish 1 | schedule, launch 3, finish 2
//   device:                     | step 1                       | step 2
//
// So step n + 1 may hold a request that step n turns out to have finished. Its surplus token is
// dropped. With a synchronous engine, each step is finished as soon as it has been launched.
//
// Grammar masks are computed on other threads while the forward pass runs, and only the sampler
// waits for them.
#pragma once

#include <array>
#include <memory>

#include "base/stopwatch.h"
#include "scheduler/speculation.h"
#include "worker/batch.h"
#include "worker/service.h"

namespace tandem::worker {

// Not thread-safe. It must be destroyed before the service, and then waits for the step in flight.
// No request can cause an error, so an error means that the device or the unit is lost.
class StepRunner {
 public:
  StepRunner(const ServiceContext& context, Service& service);

  // Has the service schedule the next batch, and builds the engine's input for it. Returns false if
  // the batch is empty. Otherwise Launch must follow before any request changes.
  bool Prepare();
  // The same for a service that plans with its unit, after Prepare. All ranks call it together.
  absl::StatusOr<bool> PrepareWithUnit();
  // This rank's share of the metadata of the prepared step.
  engine::StepMetadata Describe() { return context_.engine.Describe(input_); }
  // Whether the prepared step must be finished before the next one can be scheduled.
  bool NeedsResults() const;
  // Launches the prepared batch, which in a unit may be empty, and finishes the step before it.
  // With `needs_results`, it finishes the new step too. Both arguments are merged over the unit, so
  // that all ranks wait for their devices and for each other in the same order.
  absl::Status Launch(const engine::StepMetadata& unit, bool needs_results);
  // Waits for the step in flight, if there is one, and processes its results.
  absl::Status Flush();

  bool in_flight() const { return in_flight_ != nullptr; }
  // How many requests have ended, but keep their pages until the step in flight is done.
  int ended_in_flight() const;

 private:
  struct Step {
    Batch batch;
    // Whether its decode entries draft for the next step.
    bool speculates = false;
    // It comes after the batch, so that it waits for the device before the batch releases pages.
    std::unique_ptr<engine::StepHandle> handle;
  };

  bool BuildInput();
  void ComputeMasksDuringStep(Batch& batch);
  absl::Status Finish(Step& step);
  void ReportDecodeTokens(const Batch& batch);
  void RecordStep(const Step& step, bool ran_drafter);

  const ServiceContext context_;
  Service& service_;
  // Null if the model has none.
  engine::Drafter* const drafter_;
  const bool asynchronous_;
  scheduler::SpeculationPolicy speculation_;

  std::array<Step, 2> steps_;
  // The step that is being prepared, and the step in flight or null. They point into `steps_`.
  Step* next_ = steps_.data();
  Step* in_flight_ = nullptr;
  engine::StepInput input_;
  // Runs from a step's launch, or from the end of the step before it if that is later.
  Stopwatch step_time_;
};

}  // namespace tandem::worker
