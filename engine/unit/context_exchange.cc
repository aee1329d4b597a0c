#include "engine/unit/context_exchange.h"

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
  ASSIGN_OR_RETURN(made->all_to_all_, device.info().is_gpu ? ep::AllToAll::OpenOnGpu(setup)
                                                           : ep::AllToAll::OpenOnHost(setup));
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

absl::Status ContextExchange::Upload(const ContextRoutes& routes, Plan& plan) {
  plan.any = routes.any;
  plan.context_start = routes.context_start;
  if (!routes.any) return absl::OkStatus();

  // All four buffers have the same shape.
  const kernels::PeerBuffers& shape = hops_[0].buffers.send;
  const auto offset = [&]<typename Place>(Place place) -> int64_t {
    if constexpr (std::is_same_v<Place, ContextRoutes::Slot>) {
      TANDEM_CHECK(place.index < shape.capacity);
      return shape.Record(place.peer, place.index) - shape.data;
    } else {
      const int64_t at = static_cast<int64_t>(place) * block_bytes_;
      TANDEM_CHECK((std::is_same_v<Place, PageId> || at < std::ssize(context_)));
      return at;
    }
  };
  plan.copies.clear();
  const auto add = [&](const auto& moves) {
    for (const auto& move : moves) plan.copies.push_back({offset(move.from), offset(move.to)});
  };
  add(routes.send);
  add(routes.relay);
  add(routes.receive_own);
  add(routes.receive_context);
  add(routes.keep);
  ASSIGN_OR_RETURN(std::span<const kernels::BlockCopy> rest, plan.copies.Upload(device_));
  const auto take = [&](const auto& moves) {
    return std::exchange(rest, rest.subspan(moves.size())).first(moves.size());
  };
  plan.send = take(routes.send);
  plan.relay = take(routes.relay);
  plan.receive_own = take(routes.receive_own);
  plan.receive_context = take(routes.receive_context);
  plan.keep = take(routes.keep);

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
  const auto hop = [&](int index, const std::byte* from,
                       std::span<const kernels::BlockCopy> copies) {
    constexpr int kHeaderBytes = sizeof(kernels::BufferHeader);
    const ep::AllToAllBuffers& buffers = hops_[index].buffers;
    ops.CopyBlocks(plan.headers_at + index * header_copies_.size() * kHeaderBytes,
                   buffers.send.data, header_copies_, kHeaderBytes);
    ops.CopyBlocks(from, buffers.send.data, copies, block_bytes_);
    all_to_all_->Run({&hops_[index], 1});
    return buffers.recv.data;
  };
  const std::byte* arrived = hop(1, hop(0, group_base, plan.send), plan.relay);
  ops.CopyBlocks(arrived, group_base, plan.receive_own, block_bytes_);
  ops.CopyBlocks(arrived, context_.data(), plan.receive_context, block_bytes_);
  ops.CopyBlocks(group_base, context_.data(), plan.keep, block_bytes_);
}

void ContextExchange::Gather(std::byte* group_base) {
  for (const Plan& plan : drafter_) Run(plan, group_base);
}

}  // namespace tandem::engine
