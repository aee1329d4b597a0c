// How tests steer and watch the emulated driver.
#pragma once

#include <cstdint>
#include <set>
#include <string>

namespace tandem::emulator {

struct Control {
  // 80 or 90. It starts as TANDEM_EMULATED_GPU says, which is sm80 or sm90.
  int capability = 90;
  // Decides the order of warps, and when asynchronous instructions take effect.
  uint64_t seed = 1;
  // Barriers, waits and fences, as "file:line". While `noting`, those that run are added to
  // `sites`.
  bool noting = false;
  std::set<std::string> sites;
  // This one does nothing.
  std::string dropped;
  // Kernels are checked and counted but do not run, so that steps of real size take no time.
  bool skip_kernels = false;
  // Is added to the GPU's size, which is TANDEM_EMULATED_MIB, when that is next asked for.
  uint64_t extra_memory_bytes = 0;

  int64_t kernel_launches = 0;
  int64_t graphs_built = 0;
  int64_t graph_launches = 0;
  // How often the host has waited for a stream or an event that had unfinished work.
  int64_t stream_waits = 0;
  // Copies to or from host memory that is not pinned. A real driver may block in these.
  int64_t pageable_copies = 0;
  int64_t bytes_to_host = 0;
  int64_t bytes_from_host = 0;
  // Pinned host memory that has been allocated, whether or not it has been freed since.
  int64_t pinned_bytes = 0;
};

extern "C" [[gnu::visibility("default")]] Control* TandemEmulatorControl();

}  // namespace tandem::emulator
