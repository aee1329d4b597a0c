// The entry points of `tandem plan` and `tandem rehearse`. docs/planning.md and docs/rehearsal.md
// explain the methods and their limits.
#pragma once

#include <filesystem>
#include <string>

#include "base/status.h"
#include "scheduler/money.h"
#include "tools/planner/entries.h"
#include "tools/planner/options.h"

namespace tandem::planner {

// Both read the model's `config` file, the workload and the hardware. `model_name` is only shown in
// the report. Measuring local hardware takes a few seconds.
absl::StatusOr<Report> RunPlanner(const Options& options, const scheduler::Prices& prices,
                                  const std::string& model_name,
                                  const std::filesystem::path& config);
absl::StatusOr<Report> RunRehearsal(const Options& options, const std::string& model_name,
                                    const std::filesystem::path& config);

}  // namespace tandem::planner
