#include "tools/common/numbers.h"

#include <absl/strings/numbers.h>

namespace tandem::tools {

absl::StatusOr<int64_t> ParseInteger(std::string_view text, int64_t min, int64_t max) {
  int64_t value = 0;
  if (absl::SimpleAtoi(ToAbsl(text), &value) && value >= min && value <= max) return value;
  return InvalidArgument("'{}' is not a whole number from {} to {}", text, min, max);
}

absl::StatusOr<double> ParseNumber(std::string_view text, double min, double max) {
  double value = 0;
  if (absl::SimpleAtod(ToAbsl(text), &value) && value >= min && value <= max) return value;
  return InvalidArgument("'{}' is not a number from {} to {}", text, min, max);
}

}  // namespace tandem::tools
