#pragma once

#include <functional>

#include "engine/engine.h"

namespace tandem::engine {

// Runs a unit in this process, with a thread for each rank. `body` gets a rank's engine and may
// step it as if it were alone; afterwards the rank serves its experts until all are done. `wrap`
// may put another process group in the place of a rank's.
void RunUnit(int ranks, const EngineOptions& options,
             const std::function<void(int rank, Engine&)>& body,
             const std::function<ep::ProcessGroup*(ep::ProcessGroup&)>& wrap = nullptr);

}  // namespace tandem::engine
