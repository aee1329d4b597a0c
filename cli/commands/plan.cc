#include "cli/commands/commands.h"
#include "cli/system/hub.h"
#include "cli/system/output.h"
#include "tools/planner/planner.h"

namespace tandem::cli {

absl::Status RunPlan(const Settings& settings) {
  ASSIGN_OR_RETURN(const std::filesystem::path config,
                   FindModelConfig(settings.model, settings.revision));
  ASSIGN_OR_RETURN(
      const planner::Report report,
      planner::RunPlanner(settings.plan, settings.router.prices, settings.model, config));
  return Print(settings.json ? planner::ReportAsJson(report) : planner::ReportAsText(report));
}

}  // namespace tandem::cli
