#include "worker/device_id.h"

#include <fstream>

namespace tandem::worker {

std::string DeviceId(const StagingAllocator* gpu) {
  // Unlike the host's name, the kernel's boot id is the same in all containers.
  std::string machine;
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> machine)) return "";
  return machine + " " + (gpu != nullptr ? gpu->BusAddress() : "cpu");
}

}  // namespace tandem::worker
