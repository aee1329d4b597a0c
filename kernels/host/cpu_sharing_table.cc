#include "kernels/host/cpu_sharing_table.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>

#include "kernels/tensor.h"

namespace tandem::kernels {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono_literals::operator""ms;

// Entries are handed out round-robin. Two processes that get the same entry count as one.
constexpr uint32_t kEntries = 256;
// How long a process that died or froze within a loop still counts.
constexpr Clock::duration kLongestLoop = 1000ms;
// Longer than the gaps within a step and between steps.
constexpr Clock::duration kLongestGap = 2ms;

}  // namespace

struct CpuSharingTable::Entries {
  std::atomic<uint32_t> taken;
  std::atomic<Clock::time_point> busy_until[kEntries];
  std::atomic<int> threads[kEntries];
};

absl::StatusOr<std::unique_ptr<CpuSharingTable>> CpuSharingTable::Open(int file, int cores) {
  void* memory = ftruncate(file, sizeof(Entries)) != 0
                     ? MAP_FAILED
                     : mmap(nullptr, sizeof(Entries), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return Unavailable("cannot map shared memory: {}", ErrnoText(errno));
  return std::unique_ptr<CpuSharingTable>(
      new CpuSharingTable(static_cast<Entries*>(memory), cores));
}

CpuSharingTable::CpuSharingTable(Entries* entries, int cores)
    : entries_(entries), cores_(cores), own_(entries->taken++ % kEntries) {}

CpuSharingTable::~CpuSharingTable() { munmap(entries_, sizeof(Entries)); }

int CpuSharingTable::BeginLoop(int threads) {
  if (entries_->threads[own_] != threads) entries_->threads[own_] = threads;
  const Clock::time_point now = Clock::now();
  entries_->busy_until[own_].store(now + kLongestLoop, std::memory_order_relaxed);
  const uint32_t used = std::min(entries_->taken.load(std::memory_order_relaxed), kEntries);
  int busy = 1;
  int left = cores_;
  for (uint32_t entry = 0; entry < used; ++entry) {
    if (entry == own_ || entries_->busy_until[entry].load(std::memory_order_relaxed) <= now)
      continue;
    ++busy;
    left -= entries_->threads[entry];
  }
  return std::min(threads, std::max(CeilDiv(cores_, busy), left));
}

void CpuSharingTable::EndLoop() {
  entries_->busy_until[own_].store(Clock::now() + kLongestGap, std::memory_order_relaxed);
}

}  // namespace tandem::kernels
