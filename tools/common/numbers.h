// Parses numbers that a user typed. Both bounds are inclusive. An error quotes the text and gives
// the bounds.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/status.h"

namespace tandem::tools {

absl::StatusOr<int64_t> ParseInteger(std::string_view text, int64_t min, int64_t max);
absl::StatusOr<double> ParseNumber(std::string_view text, double min, double max);

}  // namespace tandem::tools
