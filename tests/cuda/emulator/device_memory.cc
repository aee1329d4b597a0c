#include "tests/cuda/emulator/device_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "tests/cuda/emulator/shared_memory.h"

namespace tandem::emulator {
namespace {

constexpr size_t kAddressSpace = size_t{64} << 30;
// Also the alignment that the driver promises.
constexpr size_t kMargin = 256;
// Of a large allocation, the rest stays untouched and so takes no memory.
constexpr size_t kMaxPoison = 8 << 20;

}  // namespace

DeviceMemory::DeviceMemory(size_t capacity)
    : capacity_(capacity),
      begin_(static_cast<std::byte*>(mmap(nullptr, kAddressSpace, PROT_NONE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))),
      end_(begin_) {}

std::byte* DeviceMemory::Allocate(size_t bytes) {
  if (bytes > free() || end_ + bytes + 3 * kMargin > begin_ + kAddressSpace) return nullptr;
  std::byte* const data = end_ + kMargin;
  end_ = data + (bytes / kMargin + 2) * kMargin;
  const size_t page_offset = (data - kMargin - begin_) % 4096;
  std::byte* const first_page = data - kMargin - page_offset;
  mprotect(first_page, end_ - first_page, PROT_READ | PROT_WRITE);
  std::memset(data - kMargin, kPoison, kMargin + std::min(bytes, kMaxPoison));
  std::memset(data + bytes, kPoison, kMargin);
  mprotect(first_page, end_ - first_page, PROT_NONE);
  used_ += bytes;
  return allocations_.emplace(data, bytes), data;
}

bool DeviceMemory::Free(std::byte* data) {
  const auto found = allocations_.find(data);
  if (found == allocations_.end()) return false;
  used_ -= found->second;
  allocations_.erase(found);
  if (allocations_.empty()) end_ = begin_;
  return true;
}

bool DeviceMemory::Holds(const std::byte* data, size_t bytes) const {
  auto found = allocations_.upper_bound(data);
  if (found == allocations_.begin()) return false;
  --found;
  return data + bytes <= found->first + found->second;
}

void DeviceMemory::Open() { mprotect(begin_, end_ - begin_, PROT_READ | PROT_WRITE); }

bool DeviceMemory::Close() {
  static const std::vector<std::byte> poison(kMargin, std::byte{kPoison});
  const bool intact = std::ranges::all_of(allocations_, [](const auto& allocation) {
    const auto [data, bytes] = allocation;
    return std::memcmp(data - kMargin, poison.data(), kMargin) == 0 &&
           std::memcmp(data + bytes, poison.data(), kMargin) == 0;
  });
  mprotect(begin_, end_ - begin_, PROT_NONE);
  return intact;
}

}  // namespace tandem::emulator
