// Reads the inputs of a plan. An error names the file and the setting. Each function appends to
// `notes` the caveats that a reader of the plan must know.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/status.h"
#include "tools/planner/entries.h"
#include "tools/planner/hardware.h"
#include "tools/planner/options.h"
#include "tools/planner/simulation/load.h"
#include "tools/planner/unit.h"

namespace tandem::planner {

// Reads only the model's dimensions, so it accepts more architectures than the engine serves.
absl::StatusOr<ModelShape> ReadModel(const std::filesystem::path& config,
                                     const std::string& weights, Notes& notes);

// Applies the price and the assumptions from the flags. Measuring this machine takes a few seconds.
absl::StatusOr<Hardware> ReadHardware(const Options& options, Notes& notes);

struct GivenWorkload {
  Workload means;
  // Empty without --replay.
  Load trace;
};

absl::StatusOr<GivenWorkload> ReadWorkload(const Options& options, Notes& notes);

}  // namespace tandem::planner
