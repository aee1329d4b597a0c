#pragma once

#include <string>

#include "tools/planner/entries.h"
#include "tools/planner/rehearsal.h"

namespace tandem::planner {

Report MakeRehearsalReport(const Options& options, const std::string& model_name,
                           const Rehearsal& rehearsal, Notes notes);

}  // namespace tandem::planner
