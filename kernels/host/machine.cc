#include "kernels/host/machine.h"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <string>

namespace tandem::kernels {
namespace {

// The number after the word `key` in a file, or 0.
uint64_t NumberAfter(const char* path, const std::string& key) {
  std::ifstream file(path);
  uint64_t number = 0;
  for (std::string word; file >> word;) {
    if (word == key && file >> number) break;
  }
  return number;
}

}  // namespace

int UsableCores() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof(allowed), &allowed);
  std::set<int> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::ifstream siblings(
        fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    int first = 0;
    cores.insert(siblings >> first ? first : cpu);
  }
  auto count = static_cast<int64_t>(cores.size());
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period) {
    count = std::min(count, quota / period);
  }
  return static_cast<int>(std::max<int64_t>(count, 1));
}

uint64_t TotalMemory() {
  const uint64_t total = NumberAfter("/proc/meminfo", "MemTotal:") * 1024;
  uint64_t limit = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> limit ? std::min(total, limit) : total;
}

uint64_t AvailableMemory() {
  uint64_t available = NumberAfter("/proc/meminfo", "MemAvailable:") * 1024;
  if (uint64_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) {
    // Cached files count as free, since the kernel gives them up.
    const uint64_t used = NumberAfter("/sys/fs/cgroup/memory.stat", "anon") +
                          NumberAfter("/sys/fs/cgroup/memory.stat", "shmem");
    available = std::min(available, limit - std::min(limit, used));
  }
  return available;
}

uint64_t SharedMemoryInUse() { return NumberAfter("/proc/meminfo", "Shmem:") * 1024; }

}  // namespace tandem::kernels
