#include "transport/ep/cuda/cuda_all_to_all.h"

#include <spdlog/spdlog.h>

#include "kernels/cuda/args/dispatch.h"
#include "transport/ep/trace.h"

namespace tandem::ep {

absl::StatusOr<std::unique_ptr<AllToAll>> AllToAll::OpenOnGpu(const Setup& setup) {
  absl::StatusOr<std::unique_ptr<AllToAll>> nccl = CudaAllToAll::OpenNccl(setup);
  if (nccl.ok()) return nccl;
  spdlog::warn("TCP replaces NCCL, and is much slower: {}", Message(nccl.status()));
  return CudaAllToAll::OpenTcp(setup);
}

CudaAllToAll::CudaAllToAll(const Setup& setup)
    : setup_(setup), stream_(dynamic_cast<kernels::cuda::CudaStream&>(setup.device.stream())) {
  for (auto& event : done_) event = stream_.ValueOf(gpu().MakeEvent());
}

void CudaAllToAll::Queue(std::span<const AllToAllOp> ops) {
  for (const AllToAllOp& op : ops) {
    if (op.fill) op.fill();
    stream_.Call(&op, [this, &op](CUstream stream) { return Enqueue(op, stream); });
  }
}

void CudaAllToAll::Run(std::span<const AllToAllOp> ops) { Queue(ops); }

void CudaAllToAll::RunOnCommunicationStream(std::span<const AllToAllOp> ops) {
  Start(0, ops, nullptr);
  stream_.Join(done_[0].get());
}

void CudaAllToAll::Start(int micro_batch, std::span<const AllToAllOp> ops, int64_t* times) {
  stream_.Fork(done_[micro_batch].get(), [&] {
    if (times != nullptr) StoreTime(times);
    Queue(ops);
    if (times != nullptr) StoreTime(times + 1);
  });
}

void CudaAllToAll::Wait(int micro_batch, uint32_t* waited_microseconds) {
  stream_.Launch(kernels::cuda::kAddClock, {}, {waited_microseconds, -1});
  stream_.Join(done_[micro_batch].get());
  stream_.Launch(kernels::cuda::kAddClock, {}, {waited_microseconds, 1});
}

void CudaAllToAll::StoreTime(int64_t* time) {
  stream_.Call(time, [&gpu = gpu(), time](CUstream stream) {
    const CUhostFn store = [](void* at) { *static_cast<int64_t*>(at) = Trace::Now(); };
    return gpu.Check(gpu.driver().cuLaunchHostFunc(stream, store, time), "tracing");
  });
}

}  // namespace tandem::ep
