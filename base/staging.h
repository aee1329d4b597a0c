// How the host reaches memory that it cannot address, such as a GPU's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/status.h"

namespace tandem {

// A pinned host buffer, for one thread. Its copies run alongside the device's other work.
class StagingBuffer {
 public:
  enum class Direction { kToHost, kToDevice };

  virtual ~StagingBuffer() = default;

  virtual std::span<std::byte> buffer() const = 0;
  // Copies between `pieces` of device memory and the buffer, in which they lie one after another.
  // Returns when the copy is done.
  virtual absl::Status Copy(Direction direction, std::span<const std::span<std::byte>> pieces) = 0;
};

// Thread-safe. It must outlive its buffers.
class StagingAllocator {
 public:
  virtual ~StagingAllocator() = default;

  virtual absl::StatusOr<std::unique_ptr<StagingBuffer>> Allocate(size_t bytes) = 0;

  // Names the latest kernels::Stream::PublishWrites. It is 0 before the first.
  virtual uint64_t LastFence() const = 0;
  // Waits for the work that was queued before that fence, and for none that was queued after it.
  virtual absl::Status AwaitFence(uint64_t fence) = 0;

  // The device's PCI address, such as "0000:3B:00.0".
  virtual std::string BusAddress() const = 0;

  // Device memory as a Linux dma-buf, which a network card can register. The caller closes the
  // descriptor.
  struct DmaBuf {
    int descriptor;
    uint64_t offset;
  };
  // Returns nothing if the device or its driver cannot export memory.
  virtual std::optional<DmaBuf> Export(std::span<std::byte> memory) = 0;
};

}  // namespace tandem
