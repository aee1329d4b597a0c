#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/step.h"
#include "engine/unit/context_exchange.h"
#include "engine/unit/unit.h"
#include "kernels/stream.h"

namespace tandem::engine {

// The handle of a step or of a drafter's proposal. It is made before any work is queued, since it
// owns the memory that the sampler's results arrive in.
class PendingStep final : public StepHandle {
 public:
  // `unit` and `context` may be null.
  PendingStep(kernels::Stream& stream, Unit* unit, const ContextExchange* context, size_t results)
      : stream_(stream), unit_(unit), context_(context), results_(results) {}
  ~PendingStep() override;

  std::span<Sampled> results() { return results_; }
  // Makes Wait return results()[i] at index order[i].
  void SetOrder(std::vector<int> order) { order_ = std::move(order); }

  // Call it once all of the step's work is queued.
  void Submit();

  absl::StatusOr<std::vector<Sampled>> Wait() override;

 private:
  const absl::Status& Finish();

  kernels::Stream& stream_;
  Unit* const unit_;
  const ContextExchange* const context_;
  std::vector<Sampled> results_;
  std::vector<int> order_;
  std::optional<kernels::Event> end_;
  std::optional<absl::Status> outcome_;
};

}  // namespace tandem::engine
