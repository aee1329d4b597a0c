#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::server {

// Returns patterns that all match the common spellings of a string's `format`, or nothing if the
// format is unknown.
std::optional<std::vector<std::string>> PatternsOfFormat(std::string_view format);

// Whether validators check a format that has no patterns here. Any other such format is a mere
// annotation, as JSON Schema prescribes for unknown ones.
bool IsCheckedByValidators(std::string_view format);

// The most characters that the format's standard allows, if it has a limit.
std::optional<int> MaxLengthOfFormat(std::string_view format);

}  // namespace tandem::server
