#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "transport/socket.h"

namespace tandem::transport {

// A single-producer, single-consumer ring buffer of bytes, whose two ends may be in different
// processes. Zeroed memory is an empty ring. Move stays in bounds whatever the other end writes.
template <size_t kSize>
class Ring {
 public:
  // How many bytes Move could read or write now.
  size_t Available(Direction direction) const {
    const size_t held = std::min<uint64_t>(written_ - read_, kSize);
    return direction == Direction::kRead ? held : kSize - held;
  }

  // Reads or writes some of `bytes`, and returns how many.
  size_t Move(Direction direction, std::span<std::byte> bytes) {
    std::atomic<uint64_t>& count = direction == Direction::kRead ? read_ : written_;
    const size_t offset = count % kSize;
    const size_t size = std::min({bytes.size(), Available(direction), kSize - offset});
    if (direction == Direction::kRead) {
      std::memcpy(bytes.data(), &data_[offset], size);
    } else {
      std::memcpy(&data_[offset], bytes.data(), size);
    }
    count += size;
    return size;
  }

 private:
  static_assert(std::atomic<uint64_t>::is_always_lock_free);

  // Each has its own cache line, since different cores write them.
  alignas(64) std::atomic<uint64_t> written_;
  alignas(64) std::atomic<uint64_t> read_;
  alignas(64) std::array<std::byte, kSize> data_;
};

}  // namespace tandem::transport
