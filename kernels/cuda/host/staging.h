// Pinned host buffers for KV links, each with a CUDA stream of its own.
#pragma once

#include "base/staging.h"
#include "kernels/cuda/host/gpu.h"

namespace tandem::kernels::cuda {

class GpuStagingAllocator final : public StagingAllocator {
 public:
  // AwaitWrites waits for the latest record of `published`, which must outlive the buffers.
  GpuStagingAllocator(Gpu& gpu, CUevent published) : gpu_(gpu), published_(published) {}

  absl::StatusOr<std::unique_ptr<StagingBuffer>> Allocate(size_t bytes) override;
  std::string BusAddress() const override { return gpu_.properties().bus_address; }
  std::optional<DmaBuf> Export(std::span<std::byte> memory) override;

 private:
  Gpu& gpu_;
  CUevent published_;
};

}  // namespace tandem::kernels::cuda
