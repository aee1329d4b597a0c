#pragma once

#include <memory>

#include "base/status.h"
#include "engine/engine.h"
#include "worker/options.h"

namespace tandem::worker {

// Refuses a rank that cannot fit its device. It reads no weights, and needs no other rank.
absl::Status CheckFits(const WorkerOptions& options, int max_step_tokens);

// Checks the kernels against the reference, loads the model and warms it up. A worker that joins a
// router is thus known to work, and its first request pays for no one-time setup.
absl::StatusOr<std::unique_ptr<engine::Engine>> StartEngine(const WorkerOptions& options,
                                                            int max_step_tokens);

}  // namespace tandem::worker
