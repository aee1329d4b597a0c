#include "engine/unit/unit_exchange.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace tandem::engine {

using kernels::Hop;

absl::StatusOr<std::unique_ptr<UnitExchange>> UnitExchange::Open(kernels::Device& device,
                                                                 Mesh& mesh, const Shape& shape,
                                                                 const Balancer& balancer,
                                                                 Trace* trace) {
  std::unique_ptr<UnitExchange> exchange(
      new UnitExchange(device, shape, mesh.size(), balancer, trace));
  RETURN_IF_ERROR(Annotate(exchange->Allocate(mesh),
                           fmt::format("the exchange for steps of {} tokens", shape.rows)));
  return exchange;
}

// Bins have room for the worst case, so no routing can overflow them.
absl::StatusOr<std::vector<Hop>> UnitExchange::PlanDispatch() {
  const kernels::Shipping& form = shape_.shipping;
  const int nodes = shape_.by_node ? ranks_ / form.ranks_per_node : 1;
  const int near = ranks_ / nodes;
  const int own_node = form.rank / near;
  std::vector<Hop> hops;
  int sent_at = ReceivedAt(shape_.layers);
  const auto add = [&](const Swap& swap, auto bin_of) -> absl::Status {
    std::vector<int32_t> bins(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) bins[rank] = bin_of(rank);
    ASSIGN_OR_RETURN(const auto table, kernels::CopyToDevice<int32_t>(device_, bins));
    hops.push_back({.swap = swap, .bin_of_rank = table.data(), .sent = counters_.At(sent_at)});
    sent_at += swap.out.count;
    return absl::OkStatus();
  };
  if (nodes > 1) {
    RETURN_IF_ERROR(add({.out = {nodes, shape_.rows, form.token_bytes()},
                         .first_rank = form.rank % near,
                         .rank_step = near},
                        [&](int rank) { return rank / near; }));
  }
  if (near > 1 || nodes == 1) {
    RETURN_IF_ERROR(
        add({.out = {near, nodes * shape_.rows, form.token_bytes()}, .first_rank = own_node * near},
            [&](int rank) { return rank / near == own_node ? rank % near : -1; }));
  }
  return hops;
}

absl::Status UnitExchange::Allocate(Mesh& mesh) {
  const kernels::Shipping& form = shape_.shipping;
  const int64_t most_rows = int64_t{ranks_} * shape_.rows * MostOutputs();
  if (most_rows > std::numeric_limits<int>::max() / 2) {
    return ResourceExhausted("a rank's experts may get {} rows, which is too many", most_rows);
  }
  ASSIGN_OR_RETURN(counters_, Counters::Allocate(device_, ReceivedAt(shape_.layers) + ranks_ + 1));
  ASSIGN_OR_RETURN(expert_rows_.rows, kernels::AllocateRows<uint16_t>(
                                          device_, static_cast<int>(most_rows), form.width));
  ASSIGN_OR_RETURN(expert_rows_.offsets,
                   kernels::AllocateArray<int32_t>(device_, form.slots_per_rank + 1));
  ASSIGN_OR_RETURN(origins_, kernels::AllocateArray<kernels::Origin>(device_, most_rows));

  ASSIGN_OR_RETURN(const std::vector<Hop> dispatch, PlanDispatch());
  for (int lane = 0; lane < shape_.lanes; ++lane) {
    hops_.insert(hops_.end(), dispatch.begin(), dispatch.end());
    hops_.push_back({{.out = {ranks_, shape_.rows * MostOutputs(), form.output_bytes()}}});
  }
  ASSIGN_OR_RETURN(shipper_, device_.OpenShipper(form, mesh, hops_));
  for (int index = 0; index < shape_.lanes; ++index) {
    Lane& lane = lanes_[index];
    lane.own = {1, shape_.rows, form.token_bytes()};
    ASSIGN_OR_RETURN(const std::span<std::byte> memory, device_.Allocate(lane.own.bytes()));
    lane.own.data = memory.data();
    lane.dispatch = std::span(hops_).subspan(index * (dispatch.size() + 1), dispatch.size());
    lane.combine = lane.dispatch.data() + dispatch.size();
    Bins from = lane.own;
    for (Hop& hop : lane.dispatch) hop.from = std::exchange(from, hop.swap.in);
  }
  return absl::OkStatus();
}

absl::Status UnitExchange::Rehearse(std::span<const kernels::Mlp> experts) {
  const std::vector<int32_t> none(expert_rows_.offsets.size());
  device_.Upload(std::as_bytes(std::span(none)),
                 std::as_writable_bytes(expert_rows_.offsets).data());
  device_.RunExperts(experts, expert_rows_);
  return device_.Finish();
}

void UnitExchange::Mark(const Pass& pass, const char* stage) {
  if (trace_ == nullptr) return;
  if (int64_t* time = trace_->Stage(stage, pass.half)) shipper_->Stamp(time);
}

void UnitExchange::StartDispatch(const Pass& pass, int layer, kernels::Rows in) {
  const Lane& lane = lanes_[pass.half];
  shipper_->PackTokens(in, pass.work.routes, balancer_.MapOf(layer), lane.own, counters_.At(0));
  shipper_->Start(pass.half, lane.dispatch,
                  trace_ != nullptr ? trace_->Exchange("dispatch", pass.half) : nullptr);
}

kernels::ExpertRows UnitExchange::AwaitDispatch(const Pass& pass, int layer) {
  Mark(pass, "wait");
  shipper_->Await(pass.half, counters_.At(WaitedAt()));
  Mark(pass, "experts");
  // A GPU sizes its grids by this bound, which comes in few sizes so that graphs are used again.
  kernels::ExpertRows sorted = expert_rows_;
  const auto bound = std::bit_ceil(static_cast<unsigned>(unit_rows_)) * MostOutputs();
  sorted.rows.count = std::min(sorted.rows.count, static_cast<int>(bound));
  shipper_->UnpackTokens(lanes_[pass.half].dispatch.back().swap.in, sorted, origins_.data(),
                         counters_.At(ReceivedAt(layer)));
  return sorted;
}

void UnitExchange::StartCombine(const Pass& pass, const kernels::ExpertRows& outputs) {
  const Hop& hop = *lanes_[pass.half].combine;
  shipper_->PackOutputs(outputs, origins_.data(), hop.swap.out);
  shipper_->Start(pass.half, {&hop, 1},
                  trace_ != nullptr ? trace_->Exchange("combine", pass.half) : nullptr);
}

kernels::Bf16Rows UnitExchange::AwaitCombine(const Pass& pass) {
  Mark(pass, "wait");
  shipper_->Await(pass.half, counters_.At(WaitedAt()));
  Mark(pass, "add");
  const kernels::Bf16Rows outputs = pass.work.expert_rows.rows;
  shipper_->UnpackOutputs(lanes_[pass.half].combine->swap.in, pass.work.routes, outputs);
  return outputs;
}

void UnitExchange::Count(ExpertReport& report, std::span<uint64_t> received) {
  const kernels::Shipping& form = shape_.shipping;
  const std::vector<uint32_t> gains = counters_.TakeGains(device_);
  report.exposed_seconds += gains[WaitedAt()] * 1e-6;
  report.other_nodes += gains[0];
  report.tokens_by_nodes.resize(form.top_k + 1);
  for (int nodes = 1; nodes <= form.top_k; ++nodes) report.tokens_by_nodes[nodes] += gains[nodes];
  for (int layer = 0; layer < shape_.layers; ++layer) received[layer] += gains[ReceivedAt(layer)];
  for (const Hop& hop : lanes_[0].dispatch) {
    for (int bin = 0; bin < hop.swap.out.count; ++bin) {
      const int rank = hop.swap.Rank(bin);
      if (rank == form.rank) continue;
      const bool within = rank / form.ranks_per_node == form.rank / form.ranks_per_node;
      (within ? report.rows_within_node : report.rows_across_nodes) +=
          gains[hop.sent - counters_.At(0) + bin];
    }
  }
}

}  // namespace tandem::engine
