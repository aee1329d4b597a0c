#include "engine/unit/context_exchange.h"

#include <algorithm>
#include <utility>

namespace tandem::engine {
namespace {

// They share their send buffers.
std::array<ep::AllToAllOp, 2> HopsOf(const ContextExchange::Shape& shape) {
  const ep::AllToAllOp hop{{.send = {shape.ranks, shape.pages / shape.ranks, shape.block_bytes}}};
  return {hop, hop};
}

size_t ContextBytes(const ContextExchange::Shape& shape) {
  return static_cast<size_t>(shape.pages) * shape.block_bytes;
}

}  // namespace

size_t ContextExchange::MemoryBytes(const Shape& shape) {
  return shape.pages == 0 ? 0 : ep::BufferBytes(HopsOf(shape)) + ContextBytes(shape);
}

absl::StatusOr<std::unique_ptr<ContextExchange>> ContextExchange::Open(kernels::Device& device,
                                                                       ep::ProcessGroup& group,
                                                                       const Shape& shape) {
  std::unique_ptr<ContextExchange> made(new ContextExchange(device, group, shape));
  ASSIGN_OR_RETURN(made->context_, device.memory().AllocateSparse(ContextBytes(shape)));
  made->hops_ = HopsOf(shape);
  const ep::AllToAll::Setup setup{device, group, ep::Channel::kContext, made->hops_};
  ASSIGN_OR_RETURN(made->all_to_all_, ep::AllToAll::Open(setup));
  const kernels::PeerBuffers& send = made->hops_[0].buffers.send;
  std::vector<kernels::BlockCopy> copies(shape.ranks);
  for (int peer = 0; peer < shape.ranks; ++peer) {
    copies[peer] = {peer * int64_t{sizeof(kernels::BufferHeader)}, send.Header(peer) - send.data};
  }
  ASSIGN_OR_RETURN(made->header_copies_, kernels::CopyToDevice<kernels::BlockCopy>(device, copies));
  return made;
}

absl::Status ContextExchange::BeginStep(const StepInput& input, bool with_drafter) {
  for (int micro_batch = 0; micro_batch < ep::kMaxMicroBatches; ++micro_batch) {
    layers_[micro_batch].any = drafter_[micro_batch].any = false;
    if (input.spread == nullptr) continue;
    const auto route = [&](PagesWanted wanted) {
      return RouteContext(input, micro_batch, wanted, group_.rank(), group_.size());
    };
    RETURN_IF_ERROR(Upload(route(PagesWanted::kForAttention), layers_[micro_batch]));
    if (!with_drafter) continue;
    RETURN_IF_ERROR(Upload(route(PagesWanted::kForOwners), drafter_[micro_batch]));
  }
  return absl::OkStatus();
}

int64_t ContextExchange::OffsetOf(const ContextRoutes::Place& place) const {
  if (place.area == ContextRoutes::kCache || place.area == ContextRoutes::kContext) {
    const int64_t at = int64_t{place.index} * block_bytes_;
    TANDEM_CHECK(place.area == ContextRoutes::kCache || at < std::ssize(context_));
    return at;
  }
  // The send and the receive buffers all have the same shape.
  const kernels::PeerBuffers& shape = hops_[0].buffers.send;
  TANDEM_CHECK(place.index < shape.capacity);
  return shape.Record(place.peer, place.index) - shape.data;
}

absl::Status ContextExchange::Upload(ContextRoutes routes, Plan& plan) {
  plan.any = routes.any;
  plan.context_start = routes.context_start;
  if (!routes.any) return absl::OkStatus();

  plan.copies.clear();
  for (size_t stage = 0; stage < routes.moves.size(); ++stage) {
    std::ranges::stable_sort(routes.moves[stage], {}, [](const ContextRoutes::Move& move) {
      return std::pair(move.from.area, move.to.area);
    });
    std::vector<CopyRun>& runs = plan.runs[stage];
    runs.clear();
    for (const auto& [from, to] : routes.moves[stage]) {
      if (runs.empty() || runs.back().from != from.area || runs.back().to != to.area) {
        runs.push_back({from.area, to.area, plan.copies.size(), 0});
      }
      ++runs.back().count;
      plan.copies.push_back({OffsetOf(from), OffsetOf(to)});
    }
  }
  ASSIGN_OR_RETURN(plan.copies_on_device, plan.copies.Upload(device_));

  plan.headers.clear();
  for (const int records : routes.first_hop) plan.headers.push_back({.end = records});
  for (const int records : routes.second_hop) plan.headers.push_back({.end = records});
  ASSIGN_OR_RETURN(const auto headers, plan.headers.Upload(device_));
  plan.headers_at = std::as_bytes(headers).data();
  return absl::OkStatus();
}

void ContextExchange::Run(const Plan& plan, std::byte* group_base) {
  if (!plan.any) return;
  kernels::ElementwiseOps& ops = device_.elementwise();
  std::byte* const send = hops_[0].buffers.send.data;
  // By ContextRoutes::Area.
  const std::array areas = {group_base, context_.data(), send, hops_[0].buffers.recv.data,
                            hops_[1].buffers.recv.data};
  for (size_t stage = 0; stage < plan.runs.size(); ++stage) {
    for (const CopyRun& run : plan.runs[stage]) {
      ops.CopyBlocks(areas[run.from], areas[run.to],
                     plan.copies_on_device.subspan(run.first, run.count), block_bytes_);
    }
    if (stage == hops_.size()) break;
    constexpr int kHeaderBytes = sizeof(kernels::BufferHeader);
    ops.CopyBlocks(plan.headers_at + stage * header_copies_.size() * kHeaderBytes, send,
                   header_copies_, kHeaderBytes);
    all_to_all_->Run({&hops_[stage], 1});
  }
}

void ContextExchange::Gather(std::byte* group_base) {
  for (const Plan& plan : drafter_) Run(plan, group_base);
}

}  // namespace tandem::engine
