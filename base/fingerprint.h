#pragma once

#include <string_view>

namespace tandem {

// This suffix ends the fingerprint of weights that `--weights int8` quantized, so that a router can
// name that flag when two workers differ in it.
inline constexpr std::string_view kInt8Suffix = "-int8";

}  // namespace tandem
