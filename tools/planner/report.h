// The report of a plan, and the parts that a rehearsal's report has in common with it.
#pragma once

#include <string>
#include <vector>

#include "scheduler/money.h"
#include "tools/planner/entries.h"
#include "tools/planner/options.h"
#include "tools/planner/plan.h"

namespace tandem::planner {

// Begins a report with the model, the hardware, the assumptions and the basis of all figures.
Report BeginReport(const Options& options, const std::string& model_name, const Setup& setup,
                   Notes notes);

Report MakeReport(const Options& options, const scheduler::Prices& prices,
                  const std::string& model_name, const Setup& setup, const Plan& plan, Notes notes);

}  // namespace tandem::planner
