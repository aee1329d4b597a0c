// Two-micro-batch overlap. A forward pass pauses whenever it has started an all-to-all, and the
// micro-batches take turns at those pauses. So one computes while the other's tokens travel:
//
//   device:   attention A | attention B | experts A  | experts B | shared + attention A | ...
//   network:              | dispatch A  | dispatch B | combine A | combine B            | ...
#pragma once

#include <span>

#include "engine/layers/task.h"

namespace tandem::engine {

// Runs the tasks to their ends. The first is always ahead of the second, so the second micro-batch
// may attend to the KV that the first has written in the same layer.
inline void RunInTurns(std::span<Task> micro_batches) {
  for (bool unfinished = true; unfinished;) {
    unfinished = false;
    for (Task& task : micro_batches) unfinished |= task.Resume();
  }
}

}  // namespace tandem::engine
