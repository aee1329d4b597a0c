#pragma once

#include <string>

#include "base/staging.h"

namespace tandem::worker {

// Names the device that a rank computes on, for the routers' accounts: one GPU, or all of a
// machine's CPUs if `gpu` is null. All processes and containers of a machine get the same name for
// a device. It is empty if the machine cannot be told from others.
std::string DeviceId(const StagingAllocator* gpu);

}  // namespace tandem::worker
