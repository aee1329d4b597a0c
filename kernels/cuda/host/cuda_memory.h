// A GPU's memory, for as long as its device lives.
#pragma once

#include <vector>

#include "kernels/cuda/host/staging.h"
#include "kernels/memory.h"

namespace tandem::kernels::cuda {

class CudaMemory final : public Memory {
 public:
  CudaMemory(Gpu& gpu, const WriteFences& fences) : gpu_(gpu), staging_(gpu, fences) {}

  absl::StatusOr<std::span<std::byte>> Allocate(size_t bytes) override {
    ASSIGN_OR_RETURN(Owned<std::byte> memory, gpu_.Allocate(bytes));
    return std::span(allocations_.emplace_back(std::move(memory)).get(), bytes);
  }
  absl::StatusOr<std::span<std::byte>> AllocateSparse(size_t bytes) override {
    return Allocate(bytes);
  }

  MemoryUsage Usage() const override { return gpu_.Usage(); }
  StagingAllocator* staging() override { return &staging_; }

 private:
  Gpu& gpu_;
  GpuStagingAllocator staging_;
  std::vector<Owned<std::byte>> allocations_;
};

}  // namespace tandem::kernels::cuda
