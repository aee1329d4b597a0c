#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace tandem::engine {

// A value from a checkpoint's files as short JSON text, for an error message. Lists and objects
// inside `value` are left out.
std::string Quote(const nlohmann::json& value);

}  // namespace tandem::engine
