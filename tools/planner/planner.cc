#include "tools/planner/planner.h"

#include "tools/planner/inputs.h"
#include "tools/planner/rehearsal_report.h"
#include "tools/planner/report.h"
#include "tools/planner/simulate_plan.h"

namespace tandem::planner {
namespace {

// A described workload is simulated with as many requests as have about this many prompt tokens.
constexpr double kSampleTokens = 8e6;
constexpr double kMinSampleRequests = 32;
constexpr double kMaxSampleRequests = 2000;
constexpr double kMaxSampleLength = 1 << 25;

absl::StatusOr<Setup> ReadSetup(const ModelShape& model, const Options& options, Notes& notes) {
  Setup setup{.model = model,
              .redundant_experts = options.redundant_experts,
              .context_parallel = options.context_parallel};
  ASSIGN_OR_RETURN(setup.hardware, ReadHardware(options, notes));
  if (options.goals.draft_tokens > 0 && !model.mtp) {
    notes.emplace_back("The model has no MTP layer, so there are no drafts.");
  }
  // "auto" gives the same formats here as it does in a worker.
  const auto fp8 = [](const std::string& dtype, bool by_default) {
    return dtype == "auto" ? by_default : dtype == "fp8";
  };
  setup.fp8_kv = fp8(options.kv_dtype, model.kv_lora_rank > 0);
  setup.fp8_dispatch = fp8(options.dispatch_dtype, setup.hardware.gpu);
  return setup;
}

// Draws requests of the described lengths, none longer than the router would let in.
Load SampleOf(const Options& options, const Plan& plan) {
  double context = kMaxSampleLength;
  for (const Pool* pool : {&plan.prefill, &plan.decode}) {
    context = std::min(context, pool->memory.kv / pool->unit.KvBytes());
  }
  if (const int positions = plan.decode.unit.setup->model.max_positions; positions > 0) {
    context = std::min<double>(context, positions);
  }
  const double count =
      std::clamp(kSampleTokens / options.input.mean, kMinSampleRequests, kMaxSampleRequests);
  return DrawnLoad(options.input, options.output, options.cache_hit_ratio.value_or(0),
                   static_cast<int>(std::max(context, plan.load.longest + 1)),
                   static_cast<int>(count));
}

}  // namespace

absl::StatusOr<Report> RunPlanner(const Options& options, const scheduler::Prices& prices,
                                  const std::string& model_name,
                                  const std::filesystem::path& config) {
  Notes notes;
  ASSIGN_OR_RETURN(const ModelShape model, ReadModel(config, options.weights, notes));
  ASSIGN_OR_RETURN(const GivenWorkload given, ReadWorkload(options, notes));
  ASSIGN_OR_RETURN(const Setup setup, ReadSetup(model, options, notes));
  if (!setup.hardware.hour_price) {
    notes.emplace_back("Give --device-hour-price to see cost and margin.");
  }
  ASSIGN_OR_RETURN(const Plan searched, MakePlan(setup, given.means, options.goals));
  const Load load = given.trace.empty() ? SampleOf(options, searched) : given.trace;
  ASSIGN_OR_RETURN(const Plan plan, SimulatePlan(searched, load, options.goals,
                                                 given.means.rate.has_value(), options.conditions));
  return MakeReport(options, prices, model_name, setup, plan, std::move(notes));
}

absl::StatusOr<Report> RunRehearsal(const Options& options, const std::string& model_name,
                                    const std::filesystem::path& config) {
  Notes notes;
  ASSIGN_OR_RETURN(const ModelShape model, ReadModel(config, options.weights, notes));
  ASSIGN_OR_RETURN(const std::vector<tools::TraceRequest> trace, tools::ReadTrace(options.replay));
  ASSIGN_OR_RETURN(const Setup setup, ReadSetup(model, options, notes));
  ASSIGN_OR_RETURN(const Rehearsal rehearsal,
                   Rehearse(setup, TraceLoad(trace, std::nullopt), options));
  return MakeRehearsalReport(options, model_name, rehearsal, std::move(notes));
}

}  // namespace tandem::planner
