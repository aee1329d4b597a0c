// The flags for secrets, certificates and who may connect.
#pragma once

#include <vector>

#include "cli/flags/flags.h"

namespace tandem::cli {

std::vector<Flag> AccessFlags();

}  // namespace tandem::cli
