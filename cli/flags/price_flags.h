// The flags for prices, latency targets and autoscaling.
#pragma once

#include <vector>

#include "cli/flags/flags.h"

namespace tandem::cli {

std::vector<Flag> PriceFlags();

// Refuses a discount that has no off-peak window.
absl::Status CheckPriceFlags(const Settings& settings);

}  // namespace tandem::cli
