#include "tools/planner/planner.h"

namespace tandem::planner {

absl::StatusOr<Report> RunPlanner(const Options& options, const scheduler::Prices& prices,
                                  const std::string& model_name,
                                  const std::filesystem::path& config) {
  Notes notes;
  Setup setup{.redundant_experts = options.redundant_experts};
  ASSIGN_OR_RETURN(setup.model, ReadModel(config, options.weights, notes));
  ASSIGN_OR_RETURN(const Workload load, ReadWorkload(options, notes));
  ASSIGN_OR_RETURN(setup.hardware, ReadHardware(options, notes));
  if (options.goals.draft_tokens > 0 && !setup.model.mtp) {
    notes.emplace_back("The model has no MTP layer, so there are no drafts.");
  }
  // "auto" gives the same formats here as it does in a worker.
  const auto fp8 = [](const std::string& dtype, bool by_default) {
    return dtype == "auto" ? by_default : dtype == "fp8";
  };
  setup.fp8_kv = fp8(options.kv_dtype, setup.model.kv_lora_rank > 0);
  setup.fp8_dispatch = fp8(options.dispatch_dtype, setup.hardware.gpu);

  ASSIGN_OR_RETURN(const Plan plan, MakePlan(setup, load, options.goals));
  return MakeReport(options, prices, model_name, setup, plan, std::move(notes));
}

}  // namespace tandem::planner
