// The entry point of `tandem plan`. docs/planning.md explains the method and its limits.
#pragma once

#include <filesystem>
#include <string>

#include "tools/planner/report.h"

namespace tandem::planner {

// Reads the model's `config` file, the workload and the hardware, and searches for the best plan.
// `model_name` is only shown in the report. Measuring local hardware takes a few seconds.
absl::StatusOr<Report> RunPlanner(const Options& options, const scheduler::Prices& prices,
                                  const std::string& model_name,
                                  const std::filesystem::path& config);

}  // namespace tandem::planner
