#pragma once

#include <span>
#include <vector>

#include "kernels/device.h"

namespace tandem::engine {

// Device memory that is replaced by a larger piece when it is too small. The old piece stays valid,
// since a device frees nothing, so queued work may still use it.
template <typename T>
class DeviceBuffer {
 public:
  absl::StatusOr<std::span<T>> Get(kernels::Device& device, size_t count) {
    if (count > memory_.size()) {
      ASSIGN_OR_RETURN(memory_, kernels::AllocateArray<T>(device, 2 * count));
    }
    return memory_.first(count);
  }

  // Returns a copy of `values` on the device. It is valid until the next call.
  absl::StatusOr<std::span<T>> Upload(kernels::Device& device, std::span<const T> values) {
    ASSIGN_OR_RETURN(const std::span<T> copy, Get(device, values.size()));
    device.stream().Upload(std::as_bytes(values), copy.data());
    return copy;
  }

 private:
  std::span<T> memory_;
};

// A list that is built on the host for each step, and then copied to the device.
template <typename T>
class DeviceVector : public std::vector<T> {
 public:
  absl::StatusOr<std::span<T>> Upload(kernels::Device& device) {
    return copy_.Upload(device, *this);
  }

 private:
  DeviceBuffer<T> copy_;
};

}  // namespace tandem::engine
