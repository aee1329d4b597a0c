#include "engine/unit/balancer.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "scheduler/rebalance.h"

namespace tandem::engine {

absl::StatusOr<std::unique_ptr<Balancer>> Balancer::Open(WeightLoader& loader,
                                                         const scheduler::ExpertLayout& layout,
                                                         const UnitOptions& options,
                                                         Reopen reopen) {
  kernels::Device& device = loader.device();
  const int rank = options.group != nullptr ? options.group->rank() : 0;
  std::unique_ptr<Balancer> balancer(new Balancer(device, layout, rank));
  ASSIGN_OR_RETURN(balancer->counters_,
                   ep::DeviceCounters::Allocate(device, loader.experts().size() * layout.experts));
  for (LayerExperts& experts : loader.experts()) {
    Layer& layer = balancer->layers_.emplace_back(Layer{&experts, EvenPlacement(layout)});
    balancer->loads_.emplace_back(layout.experts);
    ASSIGN_OR_RETURN(layer.map, kernels::AllocateArray<int32_t>(
                                    device, layout.experts + 1 + layer.placement.size()));
    balancer->UploadMap(layer);
    experts.map = {
        .offsets = layer.map.data(),
        .physical = &layer.map[layout.experts + 1],
        .loads = balancer->counters_.At(static_cast<size_t>(experts.index) * layout.experts)};
    std::vector<kernels::Mlp>& spares = balancer->SparesFor(layer);
    while (reopen && std::ssize(spares) < SpareSlots(layout)) {
      ASSIGN_OR_RETURN(spares.emplace_back(),
                       loader.Expert(experts.source, loader.plan().local_experts[0]));
    }
  }
  if (!reopen) return balancer;
  ASSIGN_OR_RETURN(balancer->fetcher_,
                   ExpertFetcher::Open(options, loader, std::move(reopen),
                                       std::bind_front(&Balancer::FindExpert, balancer.get())));
  return balancer;
}

std::span<const int> Balancer::Own(const scheduler::Placement& placement) const {
  const size_t slots = layout_.slots_per_rank;
  return std::span(placement).subspan(rank_ * slots, slots);
}

std::vector<int> Balancer::ChangedSlots(const Move& move) const {
  std::vector<int> slots;
  for (int slot = 0; slot < layout_.slots_per_rank; ++slot) {
    if (Own(move.placement)[slot] != Own(move.layer->placement)[slot]) slots.push_back(slot);
  }
  return slots;
}

std::vector<kernels::Mlp>& Balancer::SparesFor(const Layer& layer) {
  return spares_[layer.experts->local[0].up.format];
}

std::optional<kernels::Mlp> Balancer::FindExpert(int layer, int expert) {
  const std::lock_guard lock(layers_mutex_);
  if (layer < 0 || layer >= std::ssize(layers_)) return std::nullopt;
  const std::span<const int> own = Own(layers_[layer].placement);
  const auto slot = std::ranges::find(own, expert);
  if (slot == own.end()) return std::nullopt;
  return layers_[layer].experts->local[slot - own.begin()];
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
  counters_.QueueDownload();
  RETURN_IF_ERROR(device_.stream().Synchronize());
  if (layers_.front().checksums.empty()) {
    RETURN_IF_ERROR(GatherChecksums(group));
    RETURN_IF_ERROR(fetcher_->MeetPeers(group));
  }
  const std::vector<uint32_t> own = counters_.TakeIncrements();
  ASSIGN_OR_RETURN(std::vector<uint32_t> all, ep::AllGatherList<uint32_t>(group, own));
  state_ = State::kBusy;
  task_ = std::async(std::launch::async, &Balancer::Plan, this, std::move(all));
  return absl::OkStatus();
}

absl::Status Balancer::Plan(const std::vector<uint32_t>& counts) {
  for (std::vector<double>& loads : loads_) {
    for (double& load : loads) load /= 2;
  }
  for (auto count = counts.begin(); count != counts.end();) {
    for (std::vector<double>& loads : loads_) {
      for (double& load : loads) load += *count++;
    }
  }
  std::vector<scheduler::Placement> placements(layers_.size());
  std::ranges::transform(layers_, placements.begin(), &Layer::placement);
  placements = Rebalance(layout_, placements, loads_);
  for (size_t index = 0; index < layers_.size(); ++index) {
    if (placements[index] == layers_[index].placement) continue;
    moves_.push_back({&layers_[index], std::move(placements[index])});
  }
  return moves_.empty() ? absl::OkStatus() : FetchNextMove();
}

// The holders switch this layer only once every rank has fetched its experts.
absl::Status Balancer::FetchNextMove() {
  const Move& move = moves_.front();
  const Layer& layer = *move.layer;
  const std::vector<int> slots = ChangedSlots(move);
  const std::vector<kernels::Mlp>& spares = SparesFor(layer);
  TANDEM_CHECK(slots.size() <= spares.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    const int expert = Own(move.placement)[slots[i]];
    ExpertFetcher::Request request{layer.experts, expert, layer.checksums[expert]};
    for (int slot = 0; slot < std::ssize(layer.placement); ++slot) {
      if (layer.placement[slot] == expert) request.holders.push_back(slot / layout_.slots_per_rank);
    }
    RETURN_IF_ERROR(fetcher_->Fetch(request, spares[i], stop_.get_token(), fetched_));
  }
  return absl::OkStatus();
}

absl::Status Balancer::Switch(ExpertReport& report) {
  // The experts that leave become spares and are overwritten, so no step may still be using them.
  RETURN_IF_ERROR(device_.stream().Synchronize());
  Move& move = moves_.front();
  Layer& layer = *move.layer;
  const std::vector<int> slots = ChangedSlots(move);
  {
    const std::lock_guard lock(layers_mutex_);
    auto spare = SparesFor(layer).begin();
    for (const int slot : slots) std::swap(layer.experts->local[slot], *spare++);
    layer.placement = std::move(move.placement);
  }
  UploadMap(layer);
  ++report.rebalanced_layers;
  report.rebalanced_slots += slots.size();
  report.from_peers += std::exchange(fetched_.from_peers, {});
  report.from_checkpoint += std::exchange(fetched_.from_checkpoint, {});
  moves_.pop_front();
  if (moves_.empty()) {
    End();
    return absl::OkStatus();
  }
  state_ = State::kBusy;
  task_ = std::async(std::launch::async, &Balancer::FetchNextMove, this);
  return absl::OkStatus();
}

void Balancer::End() {
  moves_.clear();
  state_ = State::kIdle;
}

}  // namespace tandem::engine
