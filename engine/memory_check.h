// Refuses a rank that cannot fit its device, before any weight is read.
#pragma once

#include "engine/engine.h"
#include "engine/memory_plan.h"

namespace tandem::engine {

// In bytes.
struct DeviceRoom {
  double free = 0;
  // On a CPU: as much of the weights may be in memory already, for other workers that share them.
  double shared = 0;
  // On a GPU: the part of `free` that is left alone unless the size of the KV cache is given.
  double kept_free = 0;
};

// Returns ResourceExhausted unless the weights, the buffers and the KV cache fit. That is one page
// if its size is not given. The error has the sizes, and a flag's value with which they would fit.
//   max_sequences: EngineOptions' own, by which decode's steps are sized
absl::Status CheckMemory(const ModelShape& model, const RankSettings& rank, int max_sequences,
                         const DeviceRoom& room);

}  // namespace tandem::engine
