// What the all-to-alls of a GPU share: they run on its communication stream.
#pragma once

#include <array>
#include <memory>

#include "kernels/cuda/host/cuda_stream.h"
#include "transport/ep/all_to_all.h"
#include "transport/ep/token_dispatcher.h"

namespace tandem::ep {

// A subclass moves the bytes. Its destructor must drain the stream before it frees the buffers.
class CudaAllToAll : public AllToAll {
 public:
  // If one rank cannot use NCCL, this fails on all ranks.
  static absl::StatusOr<std::unique_ptr<AllToAll>> OpenNccl(const Setup& setup);
  // The buffers are in pinned host memory, and the stream calls the process group.
  static absl::StatusOr<std::unique_ptr<AllToAll>> OpenTcp(const Setup& setup);

  void Start(int micro_batch, std::span<const AllToAllOp> ops, int64_t* times) final;
  void Wait(int micro_batch, uint32_t* waited_microseconds) final;
  void Run(std::span<const AllToAllOp> ops) override;
  void StoreTime(int64_t* time) final;

 protected:
  explicit CudaAllToAll(const Setup& setup);

  // Puts one of the setup's operations on `stream`. Some ranks may be capturing it in a CUDA graph
  // while others run it.
  virtual absl::Status Enqueue(const AllToAllOp& op, CUstream stream) = 0;

  // Like Run, but in order with the other work of the communication stream.
  void RunOnCommunicationStream(std::span<const AllToAllOp> ops);

  const Setup& setup() const { return setup_; }
  kernels::cuda::CudaStream& cuda_stream() const { return stream_; }
  kernels::cuda::Gpu& gpu() const { return stream_.gpu(); }

 private:
  void Queue(std::span<const AllToAllOp> ops);

  const Setup setup_;
  kernels::cuda::CudaStream& stream_;
  std::array<kernels::cuda::Owned<CUevent_st>, kMaxMicroBatches> done_;
};

}  // namespace tandem::ep
