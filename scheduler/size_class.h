#pragma once

#include <bit>
#include <cstdint>

namespace tandem::scheduler {

// Groups the sizes of steps for timing. The sizes of one class are within a factor of √2.
constexpr int SizeClassOf(int size) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(size) * size));
}

}  // namespace tandem::scheduler
