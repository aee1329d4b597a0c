#include "kernels/host/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "kernels/host/machine.h"

namespace tandem::kernels {

Arena::~Arena() {
  for (const std::span<std::byte> mapping : mappings_) munmap(mapping.data(), mapping.size());
}

absl::StatusOr<std::span<std::byte>> Arena::Allocate(size_t bytes) {
  constexpr size_t kLine = 64;
  constexpr size_t kMinMapping = 64 * kHugePage;
  if (bytes >= rest_.size()) {
    if (const uint64_t free = AvailableMemory(); bytes > free) {
      return ResourceExhausted("not enough memory: {} MiB more are needed, and {} MiB are free",
                               bytes >> 20, free >> 20);
    }
    const size_t size = (std::max(bytes, kMinMapping) / kHugePage + 1) * kHugePage;
    size_t room = size + kHugePage;
    void* start = mmap(nullptr, room, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start != MAP_FAILED) {
      mappings_.emplace_back(static_cast<std::byte*>(start), room);
      std::align(kHugePage, size, start, room);
      if (file_ >= 0) {
        start = mmap(start, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file_,
                     static_cast<off_t>(mapped_));
      }
    }
    if (start == MAP_FAILED) {
      return ResourceExhausted("cannot map {} MiB of memory: {}", size >> 20, ErrnoText(errno));
    }
    madvise(start, size, pages_ == Pages::kHuge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    rest_ = {static_cast<std::byte*>(start), size};
    mapped_ += size;
  }
  const std::span<std::byte> memory = rest_.first(bytes);
  rest_ = rest_.subspan((bytes + kLine - 1) / kLine * kLine);
  return memory;
}

}  // namespace tandem::kernels
