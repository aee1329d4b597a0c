#pragma once

#include "base/status.h"
#include "worker/options.h"
#include "worker/service.h"

namespace tandem::worker {

// A worker's whole life: start, join, step and drain. Returns OK once drained.
absl::Status Serve(const WorkerOptions& options, const ServiceSpec& spec);

}  // namespace tandem::worker
