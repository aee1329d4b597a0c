#include "engine/unit/balancer.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <numeric>

namespace tandem::engine {
namespace {

// A layer moves only if its busiest rank then has at most this share of its load.
constexpr double kWorthMoving = 0.97;

}  // namespace

absl::StatusOr<std::unique_ptr<Balancer>> Balancer::Open(WeightLoader& loader,
                                                         const scheduler::ExpertLayout& layout,
                                                         int rank, Reopen reopen) {
  kernels::Device& device = loader.device();
  std::unique_ptr<Balancer> balancer(new Balancer(loader, layout, rank, std::move(reopen)));
  ASSIGN_OR_RETURN(balancer->loads_,
                   ep::DeviceCounters::Allocate(device, loader.experts().size() * layout.experts));
  for (LayerExperts& experts : loader.experts()) {
    Layer& layer = balancer->layers_.emplace_back(Layer{&experts, EvenPlacement(layout)});
    layer.loads.resize(layout.experts);
    ASSIGN_OR_RETURN(layer.map, kernels::AllocateArray<int32_t>(
                                    device, layout.experts + 1 + layer.placement.size()));
    balancer->UploadMap(layer);
    experts.map = {
        .offsets = layer.map.data(),
        .physical = &layer.map[layout.experts + 1],
        .loads = balancer->loads_.At(static_cast<size_t>(experts.index) * layout.experts)};
    std::vector<kernels::Mlp>& spares = balancer->spares_[experts.local[0].up.format];
    while (balancer->reopen_ && std::ssize(spares) < layout.slots_per_rank) {
      ASSIGN_OR_RETURN(spares.emplace_back(),
                       loader.Expert(experts.source, loader.plan().local_experts[0]));
    }
  }
  return balancer;
}

std::span<const int> Balancer::Own(const scheduler::Placement& placement) const {
  const size_t slots = layout_.slots_per_rank;
  return std::span(placement).subspan(rank_ * slots, slots);
}

void Balancer::UploadMap(const Layer& layer) {
  std::vector<int32_t> map(layer.map.size());
  const std::span first = std::span(map).first(layout_.experts + 1);
  for (const int expert : layer.placement) ++first[expert];
  // Each entry starts at the end of its expert's slots, and comes down to their beginning.
  std::inclusive_scan(first.begin(), first.end(), first.begin());
  for (int slot = 0; slot < std::ssize(layer.placement); ++slot) {
    map[first.size() + --first[layer.placement[slot]]] = slot;
  }
  device_.stream().Upload(std::as_bytes(std::span(map)), layer.map.data());
}

Balancer::State Balancer::state() {
  if (state_ == State::kBusy &&
      task_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    const absl::Status status = task_.get();
    if (!status.ok()) spdlog::warn("the experts stay where they are: {}", Message(status));
    state_ = status.ok() && !moves_.empty() ? State::kReady : State::kOver;
  }
  return state_;
}

absl::Status Balancer::GatherChecksums(ep::ProcessGroup& group) {
  std::vector<uint64_t> own;
  for (const Layer& layer : layers_) {
    TANDEM_CHECK(std::ssize(layer.experts->loaded_checksums) == layout_.slots_per_rank);
    std::ranges::copy(layer.experts->loaded_checksums, std::back_inserter(own));
  }
  // [ranks, layers, slots_per_rank]
  ASSIGN_OR_RETURN(const std::vector<uint64_t> all, ep::AllGatherList<uint64_t>(group, own));
  const size_t slots = layout_.slots_per_rank;
  for (size_t index = 0; index < layers_.size(); ++index) {
    Layer& layer = layers_[index];
    layer.checksums.resize(layout_.experts);
    for (size_t slot = 0; slot < layer.placement.size(); ++slot) {
      layer.checksums[layer.placement[slot]] =
          all[slot / slots * own.size() + index * slots + slot % slots];
    }
  }
  return absl::OkStatus();
}

absl::Status Balancer::Begin(ep::ProcessGroup& group) {
  if (layers_.front().checksums.empty()) RETURN_IF_ERROR(GatherChecksums(group));
  loads_.QueueDownload();
  RETURN_IF_ERROR(device_.stream().Synchronize());
  const std::vector<uint32_t> own = loads_.TakeIncrements();
  ASSIGN_OR_RETURN(const std::vector<uint32_t> all, ep::AllGatherList<uint32_t>(group, own));
  size_t index = 0;
  for (Layer& layer : layers_) {
    for (double& load : layer.loads) {
      load /= 2;
      for (size_t at = index++; at < all.size(); at += own.size()) load += all[at];
    }
  }
  state_ = State::kBusy;
  task_ = std::async(std::launch::async, [this] { return Plan(); });
  return absl::OkStatus();
}

absl::Status Balancer::Plan() {
  for (Layer& layer : layers_) {
    scheduler::Placement placement = BalancedPlacement(layout_, layer.loads);
    if (BusiestRank(layout_, placement, layer.loads) <
        kWorthMoving * BusiestRank(layout_, layer.placement, layer.loads)) {
      moves_.push_back({&layer, std::move(placement)});
    }
  }
  if (moves_.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(weights_, reopen_());
  return ReadNextMove();
}

absl::Status Balancer::ReadNextMove() {
  Move& move = moves_.front();
  const LayerExperts& experts = *move.layer->experts;
  const std::span<const int> had = Own(move.layer->placement);
  std::vector<int> unclaimed(had.begin(), had.end());
  auto spare = spares_.at(experts.local[0].up.format).begin();
  for (const int expert : Own(move.placement)) {
    if (const auto kept = std::ranges::find(unclaimed, expert); kept != unclaimed.end()) {
      *kept = -1;
      move.local.push_back(experts.local[kept - unclaimed.begin()]);
      continue;
    }
    RETURN_IF_ERROR(ReloadExpert(*weights_, device_, quantization_, experts.source, expert,
                                 move.layer->checksums[expert], *spare));
    move.local.push_back(*spare++);
  }
  return absl::OkStatus();
}

absl::Status Balancer::Switch() {
  // The experts that leave become spares and are overwritten, so no step may still be using them.
  RETURN_IF_ERROR(device_.stream().Synchronize());
  Move& move = moves_.front();
  Layer& layer = *move.layer;
  // The experts that have left take the places of the spares that were used, which are the first.
  const auto address = [](const kernels::Mlp& mlp) { return mlp.up.data; };
  auto spare = spares_.at(move.local[0].up.format).begin();
  for (const kernels::Mlp& old : layer.experts->local) {
    if (std::ranges::count(move.local, address(old), address) == 0) *spare++ = old;
  }
  layer.experts->local = std::move(move.local);
  layer.placement = std::move(move.placement);
  UploadMap(layer);
  moves_.pop_front();
  if (moves_.empty()) {
    End();
    return absl::OkStatus();
  }
  state_ = State::kBusy;
  task_ = std::async(std::launch::async, [this] { return ReadNextMove(); });
  return absl::OkStatus();
}

void Balancer::End() {
  moves_.clear();
  weights_.reset();
  state_ = State::kIdle;
}

}  // namespace tandem::engine
