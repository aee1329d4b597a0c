// Emulated device memory. The host faults if it touches it, except while it is open.
#pragma once

#include <cstddef>
#include <map>

namespace tandem::emulator {

class DeviceMemory {
 public:
  explicit DeviceMemory(size_t capacity);

  void SetExtraCapacity(size_t bytes) { extra_ = bytes; }
  size_t capacity() const { return capacity_ + extra_; }
  size_t free() const { return capacity() - used_; }

  // Null if there is too little. It starts as poison, and has poison on both sides.
  std::byte* Allocate(size_t bytes);
  bool Free(std::byte* data);
  // Whether the bytes lie within one allocation.
  bool Holds(const std::byte* data, size_t bytes) const;

  void Open();
  // Returns false if the poison around an allocation has changed.
  bool Close();

 private:
  const size_t capacity_;
  size_t extra_ = 0;
  size_t used_ = 0;
  std::byte* const begin_;
  std::byte* end_;
  std::map<const std::byte*, size_t> allocations_;
};

}  // namespace tandem::emulator
