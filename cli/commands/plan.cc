#include "cli/commands/commands.h"
#include "cli/system/hub.h"
#include "cli/system/output.h"
#include "tools/planner/planner.h"

namespace tandem::cli {
namespace {

absl::Status PrintPlannerReport(const planner::Report& report, const Settings& settings) {
  return Print(settings.json ? planner::ReportAsJson(report) : planner::ReportAsText(report));
}

}  // namespace

absl::Status RunPlan(const Settings& settings) {
  ASSIGN_OR_RETURN(const std::filesystem::path config,
                   FindModelConfig(settings.model, settings.revision));
  ASSIGN_OR_RETURN(
      const planner::Report report,
      planner::RunPlanner(settings.plan, settings.router.prices, settings.model, config));
  return PrintPlannerReport(report, settings);
}

absl::Status RunRehearse(const Settings& settings) {
  ASSIGN_OR_RETURN(const std::filesystem::path config,
                   FindModelConfig(settings.model, settings.revision));
  ASSIGN_OR_RETURN(const planner::Report report,
                   planner::RunRehearsal(settings.plan, settings.model, config));
  return PrintPlannerReport(report, settings);
}

}  // namespace tandem::cli
