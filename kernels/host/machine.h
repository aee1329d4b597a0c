// What this process may use of the machine, within its container's limits.
#pragma once

#include <cstdint>

namespace tandem::kernels {

// Counts physical cores, since a second hardware thread only competes for the same arithmetic
// units.
int UsableCores();

// In bytes.
uint64_t TotalMemory();
uint64_t AvailableMemory();
// What the machine's shared memory files hold, such as the weights of other workers.
uint64_t SharedMemoryInUse();

}  // namespace tandem::kernels
