// The flags that choose a model and configure its prefix cache.
#pragma once

#include <vector>

#include "cli/flags/flags.h"

namespace tandem::cli {

std::vector<Flag> ModelFlags(const Settings& defaults);

}  // namespace tandem::cli
