// The all-to-all of GPUs that cannot use NCCL: through pinned host memory and the process group.
#include <map>
#include <mutex>

#include "transport/ep/cuda/cuda_all_to_all.h"

namespace tandem::ep {
namespace {

class TcpAllToAll final : public CudaAllToAll {
 public:
  explicit TcpAllToAll(const Setup& setup) : CudaAllToAll(setup) {}
  ~TcpAllToAll() override { cuda_stream().Drain(); }

  absl::Status Allocate() {
    ASSIGN_OR_RETURN(memory_, gpu().AllocatePinned(BufferBytes(setup().ops)));
    AssignBuffers(setup().ops, memory_.get());
    return absl::OkStatus();
  }

  std::string backend() const override { return "TCP, through host memory"; }

  // The driver may run the host functions of all streams on one thread. Two all-to-alls that block
  // it must then begin in the same order on all ranks, which only one stream ensures. The
  // host waits, since its next all-gather may use the same connections.
  void Run(std::span<const AllToAllOp> ops) override {
    RunOnCommunicationStream(ops);
    // The stream keeps the error.
    cuda_stream().Synchronize().IgnoreError();
  }

  absl::Status status() const override {
    const std::lock_guard lock(mutex_);
    return status_;
  }

 private:
  struct HostCall {
    TcpAllToAll* self;
    AllToAllBuffers buffers;
  };

  absl::Status Enqueue(const AllToAllOp& op, CUstream stream) override {
    // A graph keeps this pointer.
    HostCall& call = calls_.try_emplace(&op, HostCall{this, op.buffers}).first->second;
    return gpu().Check(gpu().driver().cuLaunchHostFunc(stream, Run, &call),
                       "queueing an all-to-all");
  }

  // Runs on a thread of the driver.
  static void Run(void* argument) {
    const auto& [self, buffers] = *static_cast<HostCall*>(argument);
    if (!self->status().ok()) return Clear(buffers.recv);
    const absl::Status status = self->setup().group.AllToAll(buffers, self->setup().channel);
    const std::lock_guard lock(self->mutex_);
    self->status_ = status;
  }

  kernels::cuda::Owned<std::byte> memory_;
  std::map<const AllToAllOp*, HostCall> calls_;
  mutable std::mutex mutex_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<AllToAll>> CudaAllToAll::OpenTcp(const Setup& setup) {
  auto all_to_all = std::make_unique<TcpAllToAll>(setup);
  RETURN_IF_ERROR(all_to_all->Allocate());
  return all_to_all;
}

}  // namespace tandem::ep
