#pragma once

#include <deque>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <vector>

#include "engine/layers/weight_loader.h"
#include "scheduler/placement.h"
#include "transport/ep/counters.h"
#include "transport/ep/process_group.h"

namespace tandem::engine {

// The expert-parallel load balancer (EPLB). It knows where each layer's experts are, and moves them
// while the unit serves. All ranks make the same plan from the same loads. Then, one layer at a
// time, each reads its new experts into spare memory on another thread, and all switch between two
// steps. An expert that is read again must have the checksum that it had when the unit loaded it.
// If one does not, no rank switches, so files that have changed never reach an answer.
class Balancer {
 public:
  // Opens the checkpoint again.
  using Reopen = std::function<absl::StatusOr<std::unique_ptr<Weights>>()>;

  // The unit's state is the largest of its ranks' states.
  enum class State : int32_t { kIdle, kReady, kOver, kBusy };

  // The loader has placed its experts evenly. Without `reopen`, they stay where they are.
  // With it, the loader's plan must have `checksum_experts`.
  static absl::StatusOr<std::unique_ptr<Balancer>> Open(WeightLoader& loader,
                                                        const scheduler::ExpertLayout& layout,
                                                        int rank, Reopen reopen);

  State state();
  // All ranks call these three together, as the unit's state says, between two launches.
  // In kIdle: begins a rebalance for the loads since the last one.
  absl::Status Begin(ep::ProcessGroup& group);
  // In kReady: switches one layer to its new experts.
  absl::Status Switch();
  // In kOver: ends the rebalance, because no layer is worth moving or a rank cannot read its
  // experts.
  void End();

 private:
  struct Layer {
    LayerExperts* experts;
    scheduler::Placement placement;
    // The device memory of the layer's ExpertMap.
    std::span<int32_t> map;
    // The tokens for each expert. Older ones count half as much with each rebalance.
    std::vector<double> loads;
    // Each expert's checksum. It is empty until the first rebalance.
    std::vector<uint64_t> checksums;
  };
  struct Move {
    Layer* layer;
    scheduler::Placement placement;
    // What this rank is to hold.
    std::vector<kernels::Mlp> local;
  };

  Balancer(const WeightLoader& loader, const scheduler::ExpertLayout& layout, int rank,
           Reopen reopen)
      : device_(loader.device()),
        quantization_(loader.plan().quantization),
        layout_(layout),
        rank_(rank),
        reopen_(std::move(reopen)) {}

  std::span<const int> Own(const scheduler::Placement& placement) const;
  void UploadMap(const Layer& layer);
  // Tells all ranks the checksums of the experts that each has loaded.
  absl::Status GatherChecksums(ep::ProcessGroup& group);
  // These two run on the other thread.
  absl::Status Plan();
  absl::Status ReadNextMove();

  kernels::Device& device_;
  const kernels::Quantization quantization_;
  const scheduler::ExpertLayout layout_;
  const int rank_;
  const Reopen reopen_;
  std::vector<Layer> layers_;
  ep::DeviceCounters loads_;
  State state_ = State::kIdle;

  // While it is busy, the other thread alone may touch these, and nobody changes `layers_`.
  std::unique_ptr<Weights> weights_;
  std::deque<Move> moves_;
  // Memory for as many experts as a rank holds of a layer, for each format that experts have.
  std::map<kernels::WeightFormat, std::vector<kernels::Mlp>> spares_;
  // Last, since its destructor waits for the thread.
  std::future<absl::Status> task_;
};

}  // namespace tandem::engine
