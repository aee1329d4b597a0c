// Counters that kernels add to, and that the host reads without waiting for the device.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "kernels/device.h"

namespace tandem::ep {

// The device must outlive it, and it must outlive the Wait that completes its last download.
class DeviceCounters {
 public:
  // They start at zero.
  static absl::StatusOr<DeviceCounters> Allocate(kernels::Device& device, size_t count);

  // In device memory.
  uint32_t* At(size_t index) const { return counters_.data() + index; }

  // Queues a download of all counters at this point of the stream. Several may be outstanding.
  void QueueDownload();
  // Returns what each counter gained between the oldest download not yet taken and the one before.
  // An event after that download must have been waited for.
  std::vector<uint32_t> TakeIncrements();

 private:
  kernels::Stream* stream_ = nullptr;
  std::span<uint32_t> counters_;
  std::vector<uint32_t> last_taken_;
  std::deque<std::vector<uint32_t>> downloads_;
};

}  // namespace tandem::ep
