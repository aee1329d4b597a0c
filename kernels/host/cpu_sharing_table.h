#pragma once

#include <cstdint>
#include <memory>

#include "base/status.h"

namespace tandem::kernels {

// A table in shared memory, in which the processes on the same cores say when they are computing.
// Each then takes an equal part of the cores, or all those that the others have no threads for.
// With more threads than cores, a loop would stall whenever a thread was preempted within its
// chunk.
class CpuSharingTable {
 public:
  // `file` is common to the processes, and was empty at first.
  static absl::StatusOr<std::unique_ptr<CpuSharingTable>> Open(int file, int cores);
  CpuSharingTable(const CpuSharingTable&) = delete;
  CpuSharingTable& operator=(const CpuSharingTable&) = delete;
  ~CpuSharingTable();

  // Returns how many of its `threads` this process may use, which is at least 1.
  int BeginLoop(int threads);
  void EndLoop();

 private:
  struct Entries;

  CpuSharingTable(Entries* entries, int cores);

  Entries* entries_;
  int cores_;
  uint32_t own_;
};

}  // namespace tandem::kernels
