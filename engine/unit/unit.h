#pragma once

#include <memory>
#include <optional>

#include "engine/step.h"
#include "engine/unit/balancer.h"
#include "engine/unit/layout.h"
#include "engine/unit/overlap_chooser.h"
#include "transport/ep/all_to_all_dispatcher.h"

namespace tandem::engine {

// A rank's part in expert parallelism: its token dispatcher, its balancer, and their statistics.
// All ranks make the same calls of Open, BeginStep, BeginDrafts and EndStep, in the same order.
class Unit {
 public:
  // Whether these options need one. Otherwise a local dispatcher is enough.
  static bool IsNeeded(const UnitOptions& options, const ModelConfig& config);
  // Whether experts move between the ranks, and so are read again.
  static bool Rebalances(const UnitOptions& options);
  // The experts that this rank loads of each layer.
  static absl::StatusOr<std::vector<int>> InitialExperts(const UnitOptions& options,
                                                         const ModelConfig& config);
  // The loader's device and experts must outlive the unit. `scratch_bytes` is for scratch().
  static absl::StatusOr<std::unique_ptr<Unit>> Open(const UnitOptions& options,
                                                    WeightLoader& loader, int max_step_tokens,
                                                    size_t scratch_bytes, Balancer::Reopen reopen);

  ep::TokenDispatcher& dispatcher() { return *dispatcher_; }
  // Memory for the layers' intermediate tensors. The experts work in it too.
  std::span<std::byte> scratch() const { return scratch_; }
  int max_micro_batches() const { return MaxMicroBatches(options_, group_->size()); }
  // As ep::ExchangeLayout::safe_tokens.
  int safe_tokens() const { return safe_tokens_; }
  bool dispatches_fp8() const { return fp8_; }
  bool tracing() const { return trace_.has_value(); }
  // Such as "rank 3 of 32, with 8 routed experts and 1 redundant; FP8 dispatch over NCCL".
  const std::string& description() const { return description_; }

  // This rank's value for StepMetadata::balancer_state.
  int balancer_state() { return static_cast<int>(balancer_->state()); }
  // This rank's value for StepMetadata::last_timed.
  const TimedStep& last_timed() const { return overlap_.last_timed(); }
  // How many the step that was begun last has.
  int micro_batches() const { return micro_batches_; }

  // Call one of these before a step or a drafter's proposal is queued. BeginStep also moves a
  // rebalance on, and only then waits for the device.
  absl::Status BeginStep(const StepMetadata& unit);
  void BeginDrafts(const StepMetadata& unit);
  // Call the first once that work is queued, and the second once the device has done it.
  void EndStep() { dispatcher_->EndStep(); }
  absl::Status CollectStep();

  ExpertReport TakeReport();

 private:
  explicit Unit(UnitOptions options) : options_(std::move(options)), group_(options_.group) {}

  int ChooseMicroBatches(const StepMetadata& unit);
  absl::Status MeasureImbalance();

  const UnitOptions options_;
  // A rank that is alone has a group of its own.
  std::unique_ptr<ep::ProcessGroup> own_group_;
  ep::ProcessGroup* group_;
  OverlapChooser overlap_{group_ != nullptr ? group_->size() : 1};
  int micro_batches_ = 1;
  int safe_tokens_ = 0;
  bool fp8_ = false;
  std::string description_;
  std::span<std::byte> scratch_;
  std::optional<ep::Trace> trace_;
  std::unique_ptr<Balancer> balancer_;
  std::unique_ptr<ep::AllToAllDispatcher> dispatcher_;

  int64_t steps_ = 0;
  int64_t last_rebalance_ = 0;
  // For each MoE layer, the tokens that this rank's experts got since the imbalance was measured.
  std::vector<uint64_t> received_;
  ExpertReport report_;
};

}  // namespace tandem::engine
