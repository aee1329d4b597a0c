#pragma once

#include <deque>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <vector>

#include "engine/unit/expert_fetcher.h"
#include "scheduler/placement.h"
#include "transport/ep/counters.h"
#include "transport/ep/process_group.h"

namespace tandem::engine {

// The expert-parallel load balancer (EPLB). It knows where each layer's experts are, and moves them
// while the unit serves. All ranks make the same plan from the same loads. Then, one layer at a
// time, each fetches its new experts into spare memory on another thread, and all switch between
// two steps. If a rank cannot fetch one, no rank switches. The other slots are not touched.
class Balancer {
 public:
  using Reopen = ExpertFetcher::Reopen;

  // The unit's state is the largest of its ranks' states.
  enum class State : int32_t { kIdle, kReady, kOver, kBusy };

  // The loader has placed its experts evenly. Without `reopen`, they stay where they are.
  // With it, the loader's plan must have `checksum_experts`.
  static absl::StatusOr<std::unique_ptr<Balancer>> Open(WeightLoader& loader,
                                                        const scheduler::ExpertLayout& layout,
                                                        const UnitOptions& options, Reopen reopen);
  // Breaks a fetch off, and waits for the other thread.
  ~Balancer() { stop_.request_stop(); }

  State state();
  // All ranks call these three together, as the unit's state says, between two launches.
  // In kIdle: begins a rebalance for the loads since the last one.
  absl::Status Begin(ep::ProcessGroup& group);
  // In kReady: switches one layer to its new experts, and adds that to `report`.
  absl::Status Switch(ExpertReport& report);
  // In kOver: ends the rebalance, because no layer is worth moving or a rank cannot fetch its
  // experts.
  void End();

 private:
  struct Layer {
    LayerExperts* experts;
    scheduler::Placement placement;
    // The device memory of the layer's ExpertMap.
    std::span<int32_t> map;
    // Each expert's checksum. It is empty until the first rebalance.
    std::vector<uint64_t> checksums;
  };
  struct Move {
    Layer* layer;
    scheduler::Placement placement;
  };

  Balancer(kernels::Device& device, const scheduler::ExpertLayout& layout, int rank)
      : device_(device), layout_(layout), rank_(rank) {}

  std::span<const int> Own(const scheduler::Placement& placement) const;
  // This rank's slots that get another expert. The first is fetched into the first spare, and so
  // on.
  std::vector<int> ChangedSlots(const Move& move) const;
  std::vector<kernels::Mlp>& SparesFor(const Layer& layer);
  void UploadMap(const Layer& layer);
  // Tells all ranks the checksums of the experts that each has loaded.
  absl::Status GatherChecksums(ep::ProcessGroup& group);
  // It runs on the thread that serves the other ranks.
  std::optional<kernels::Mlp> FindExpert(int layer, int expert);
  // These two run on the other thread. `counts` is [ranks, layers, experts].
  absl::Status Plan(const std::vector<uint32_t>& counts);
  absl::Status FetchNextMove();

  kernels::Device& device_;
  const scheduler::ExpertLayout layout_;
  const int rank_;
  // Switch holds it while it changes a layer, and FindExpert while it reads one.
  std::mutex layers_mutex_;
  std::vector<Layer> layers_;
  ep::DeviceCounters counters_;
  State state_ = State::kIdle;
  std::stop_source stop_;

  // While it is busy, the other thread alone may touch these, and nobody changes `layers_`.
  // [layers][experts]: the tokens. Older ones count half as much with each rebalance.
  std::vector<std::vector<double>> loads_;
  std::deque<Move> moves_;
  // Memory for scheduler::SpareSlots experts, for each format that experts have.
  std::map<kernels::WeightFormat, std::vector<kernels::Mlp>> spares_;
  // What has been fetched since the last switch.
  ExpertReport fetched_;
  std::unique_ptr<ExpertFetcher> fetcher_;
  // Last, since its destructor waits for the thread.
  std::future<absl::Status> task_;
};

}  // namespace tandem::engine
