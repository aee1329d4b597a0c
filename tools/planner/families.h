#pragma once

#include <span>

#include "engine/config/families.h"

namespace tandem::planner {

// The families that the planner can size and the engine does not serve. Their descriptions have the
// right sizes, and say nothing of the arithmetic.
std::span<const engine::Family> UnservedFamilies();

}  // namespace tandem::planner
