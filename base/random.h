#pragma once

#include <cstdint>
#include <random>

namespace tandem {

// Returns 64 bits from the system's entropy source, for ids that must be unique and unpredictable.
inline uint64_t RandomBits() {
  // The device is reused, because constructing one runs CPUID, which is slow in a virtual machine.
  thread_local std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace tandem
