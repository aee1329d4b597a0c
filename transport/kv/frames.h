// What a sender says to a receiver. On a stream link, the frames of several transfers may
// alternate.
#pragma once

#include <bit>
#include <chrono>
#include <cstdint>
#include <span>
#include <type_traits>

#include "transport/pages.h"
#include "transport/tickets.h"

namespace tandem::transport {

struct Frame {
  enum class Kind : uint32_t {
    // On a stream link, the run's pages follow.
    kPages = 1,
    // The receiver answers with one byte: 1 if it has taken the transfer, else 0.
    kCommit = 2,
    kAbort = 3,
    // On the rdma link alone.
    kClaim = 4,
  };
  // The highest byte is the format's version.
  static constexpr uint64_t kMagic = 0x01'564b'6d64'6e74;

  uint64_t magic = kMagic;
  Ticket ticket{};
  uint64_t page_bytes = 0;
  Kind kind{};
  PageRun run;

  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(this, 1)); }
};
static_assert(std::has_unique_object_representations_v<Frame> && sizeof(Frame) == 40 &&
              std::endian::native == std::endian::little);

// A peer that moves nothing for this long, while something is due, counts as gone.
inline constexpr std::chrono::seconds kStallTimeout{20};

}  // namespace tandem::transport
