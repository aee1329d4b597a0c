// Pinned host buffers for KV links, each with a CUDA stream of its own.
#pragma once

#include "base/staging.h"
#include "kernels/cuda/host/write_fences.h"

namespace tandem::kernels::cuda {

class GpuStagingAllocator final : public StagingAllocator {
 public:
  GpuStagingAllocator(Gpu& gpu, const WriteFences& fences) : gpu_(gpu), fences_(fences) {}

  absl::StatusOr<std::unique_ptr<StagingBuffer>> Allocate(size_t bytes) override;
  uint64_t LastFence() const override { return fences_.last(); }
  absl::Status AwaitFence(uint64_t fence) override { return fences_.Await(fence); }
  std::string BusAddress() const override { return gpu_.properties().bus_address; }
  std::optional<DmaBuf> Export(std::span<std::byte> memory) override;

 private:
  Gpu& gpu_;
  const WriteFences& fences_;
};

}  // namespace tandem::kernels::cuda
