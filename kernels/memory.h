// A device's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/staging.h"
#include "base/status.h"

namespace tandem::kernels {

// In bytes.
struct MemoryUsage {
  uint64_t total = 0;
  // What could still be allocated. Other processes draw on it too.
  uint64_t free = 0;
  // What this device has allocated.
  uint64_t held = 0;
};

// Allocations are aligned to 64 bytes, and are freed only with the device.
class Memory {
 public:
  // Fails with ResourceExhausted, and the sizes that are needed and free.
  virtual absl::StatusOr<std::span<std::byte>> Allocate(size_t bytes) = 0;
  // For memory that is first written little by little and in many places while steps run, as the KV
  // cache is.
  virtual absl::StatusOr<std::span<std::byte>> AllocateSparse(size_t bytes) = 0;

  virtual MemoryUsage Usage() const = 0;

  // How other threads reach this memory. Null if the host can address it.
  virtual StagingAllocator* staging() = 0;

 protected:
  ~Memory() = default;
};

}  // namespace tandem::kernels
