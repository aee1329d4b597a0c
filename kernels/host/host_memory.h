// The memory and the stream of a device that is the host itself.
#pragma once

#include <algorithm>

#include "kernels/host/arena.h"
#include "kernels/host/machine.h"
#include "kernels/memory.h"
#include "kernels/stream.h"

namespace tandem::kernels {

class HostMemory final : public Memory {
 public:
  absl::StatusOr<std::span<std::byte>> Allocate(size_t bytes) override {
    return AllocateFrom(dense_, bytes);
  }
  // With huge pages, a step would now and then wait for the system to clear one in every layer.
  absl::StatusOr<std::span<std::byte>> AllocateSparse(size_t bytes) override {
    return AllocateFrom(sparse_, bytes);
  }

  MemoryUsage Usage() const override { return {TotalMemory(), AvailableMemory(), held_}; }
  StagingAllocator* staging() override { return nullptr; }

 private:
  absl::StatusOr<std::span<std::byte>> AllocateFrom(Arena& arena, size_t bytes) {
    absl::StatusOr<std::span<std::byte>> memory = arena.Allocate(bytes);
    if (memory.ok()) held_ += bytes;
    return memory;
  }

  Arena dense_;
  Arena sparse_{Arena::Pages::kSmall};
  uint64_t held_ = 0;
};

// Everything is done by the time its call returns, so there is nothing to wait for.
class HostStream final : public Stream {
 public:
  void Upload(std::span<const std::byte> host, void* device) override {
    std::ranges::copy(host, static_cast<std::byte*>(device));
  }
  void Download(const void* device, std::span<std::byte> host) override {
    std::copy_n(static_cast<const std::byte*>(device), host.size(), host.begin());
  }

  Event Record() override { return {}; }
  absl::Status Wait(Event /*event*/) override { return absl::OkStatus(); }
  void PublishWrites() override {}
};

}  // namespace tandem::kernels
