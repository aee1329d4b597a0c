// The flags of `tandem plan` and `tandem rehearse`.
#pragma once

#include <vector>

#include "cli/flags/flags.h"

namespace tandem::cli {

std::vector<Flag> PlanFlags();

// These refuse flags that contradict each other or would have no effect.
absl::Status CheckPlanFlags(const Settings& settings);
absl::Status CheckRehearsalFlags(const Settings& settings);

}  // namespace tandem::cli
